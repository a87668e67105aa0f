"""Opening every file of a cohort before any compute, and listing all its problems at once."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from raamil.cohort.disk.companions import companions_by_content
from raamil.cohort.findings import Finding
from raamil.cohort.layouts import list_cohort
from raamil.cohort.patients import Cohort, Patient, Reading
from raamil.cohort.same_person import with_shared_people
from raamil.cohort.shortcuts import shortcuts
from raamil.cohort.unlike_features import with_unlike_features
from raamil.cohort.unlike_slides import with_unlike_slides
from raamil.errors import InputError
from raamil.parallel import Progress, in_threads
from raamil.sources.kinds import inspect_file
from raamil.sources.source import Source


def audit(reading: Reading, progress: Progress | None = None) -> Cohort:
    """Read a labelled cohort. Problems are listed in the result, and never raised."""
    try:
        cohort = inspected(list_cohort(reading), progress, reading.slide_mpp)
    except InputError as error:
        return Cohort((), (Finding.of_error(error),))
    cohort = with_shared_people(with_unlike_features(cohort))
    return cohort.noting(*shortcuts(cohort.patients), faults=_unfit_to_learn_from(cohort))


def inspected(cohort: Cohort, progress: Progress | None = None, slide_mpp: float | None = None) -> Cohort:
    """The same patients with their ``sources``, less any masks. An unreadable file becomes its patient's problem."""

    def inspect(path: Path) -> Source | InputError:
        try:
            return inspect_file(path, slide_mpp)
        except InputError as error:
            error.__cause__ = error.__context__ = None  # Their tracebacks would keep what was read of the file.
            return error.with_traceback(None)

    paths = list(dict.fromkeys(path for patient in cohort.patients for path in patient.paths))
    found = dict(zip(paths, in_threads(inspect, paths, progress), strict=True))
    patients = [_with_sources(patient, [found[path] for path in patient.paths]) for patient in cohort.patients]
    cohort = with_unlike_slides(replace(cohort, patients=tuple(patients)))
    companions = [path for patient in patients for path in companions_by_content(patient.sources)]
    if aside := [path for path in companions if path not in cohort.listed_files]:
        cause = "Left out, since they are masks or other pictures that only go with a specimen"
        fix = "To keep one, name it in a path column of the table."
        cohort = cohort.without(aside).noting(Finding("no specimen", cause, fix, paths=aside))
    return replace(cohort, patients=tuple(map(_refusing_the_dark, cohort.patients))).noting(*_doubts(cohort))


def _with_sources(patient: Patient, results: list[Source | InputError]) -> Patient:
    if not results:
        return patient
    sources = tuple(result for result in results if isinstance(result, Source))
    unread = [Finding.of_error(result, patient.id) for result in results if isinstance(result, InputError)]
    return replace(patient, sources=sources, problems=(*patient.problems, *unread))


def _refusing_the_dark(patient: Patient) -> Patient:
    fix = (
        "If it holds 10-, 12- or 14-bit values in a 16-bit file that does not say so, save it again scaled to the "
        "full range. Otherwise remove it."
    )
    dark = [source.path for source in patient.sources if source.dark]
    problems = [Finding("nearly black", f'Patient "{patient.id}": {path} is nearly black', fix) for path in dark]
    return replace(patient, problems=(*patient.problems, *problems)) if dark else patient


def _doubts(cohort: Cohort) -> Iterator[Finding]:
    pictures = [source for patient in cohort.patients for source in patient.sources if source.is_field]
    if blank := [source.path for source in pictures if source.blank and not source.dark]:
        yield Finding("blank", "Blank images, which are used as they are", "Remove any that are mistakes.", paths=blank)
    if masks := [source.path for source in pictures if source.mask_like and not source.dark]:
        yield Finding("flat", "Images of a few flat colours, as masks are", "Remove any that are masks.", paths=masks)
    if repeats := [patient.id for patient in cohort.patients if len(set(patient.keys)) < len(patient.keys)]:
        yield Finding("repeated", "Patients with the same image twice, which then counts twice", patients=repeats)


def _unfit_to_learn_from(cohort: Cohort) -> Iterator[Finding]:
    """What a prediction flags through its status, and a study must not take for a patient."""
    read = [patient for patient in cohort.patients if patient.sources]
    if empty := [s.path for patient in read for s in patient.sources if s.blank and not s.has_pixels]:
        cause = "Files with one value in every feature, as when their extraction has failed"
        yield Finding("constant features", cause, "Extract them again, or remove them.", paths=empty)
    flat = [p for p in read if all(s.mask_like and not s.dark and s.path not in cohort.listed_files for s in p.sources)]
    if 0 < len(flat) < len(read) / 2:  # Where most are so, drawings or masks are what the cohort is about.
        cause, fix = "Some patients have only masks", "Add their photographs, or remove those patients."
        yield Finding("only masks", cause, fix, paths=[patient.sources[0].path for patient in flat])
