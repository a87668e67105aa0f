"""Opening every image of a cohort before any compute, and listing all its problems at once."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from raamil.cohort.layouts import list_cohort
from raamil.cohort.patients import Cohort, Source
from raamil.cohort.shortcuts import shortcut_warnings
from raamil.errors import InputError, listed
from raamil.images.facts import ImageFile, inspect_image
from raamil.parallel import Progress, in_threads


def audit(source: Source, progress: Progress | None = None) -> Cohort:
    """Read a labelled cohort. Problems are listed in the result, and never raised."""
    try:
        cohort = inspected(list_cohort(source), progress)
    except InputError as error:
        return Cohort((), (str(error),))
    return replace(
        cohort,
        faults=(*cohort.faults, *_shared_pixels(cohort)),
        warnings=(*cohort.warnings, *shortcut_warnings(cohort.patients)),
    )


def inspected(cohort: Cohort, progress: Progress | None = None) -> Cohort:
    """The same patients with their ``images``. An unreadable file becomes its patient's problem."""

    def inspect(path: Path) -> ImageFile | str:
        try:
            return inspect_image(path)
        except InputError as error:
            return str(error)

    paths = [path for patient in cohort.patients for path in patient.paths]
    found = dict(zip(paths, in_threads(inspect, paths, progress), strict=True))
    patients, warnings = [], list(cohort.warnings)
    for patient in cohort.patients:
        results = [found[path] for path in patient.paths]
        images = tuple(result for result in results if isinstance(result, ImageFile))
        unreadable = [f'Patient "{patient.id}": {result}' for result in results if isinstance(result, str)]
        patients.append(replace(patient, images=images, problems=(*patient.problems, *unreadable)))

    everything = [image for patient in patients for image in patient.images]
    if blank := [image.path for image in everything if image.blank]:
        warnings.append(f"Blank images, which are used as they are: {listed(blank)}. Remove any that are mistakes.")
    if dark := [image.path for image in everything if max(image.colour) < 16 and not image.blank]:
        warnings.append(
            f"Nearly black images: {listed(dark)}. If they hold 12-bit values in 16-bit files, save them "
            "again scaled to the full range."
        )
    if repeats := [patient.id for patient in patients if len(set(patient.keys)) < len(patient.keys)]:
        warnings.append(f"Patients with the same image twice, which then counts twice: {listed(repeats)}.")
    return replace(cohort, patients=tuple(patients), warnings=tuple(warnings))


def _shared_pixels(cohort: Cohort) -> list[str]:
    owners: dict[str, dict[str, Path]] = defaultdict(dict)
    for patient in cohort.patients:
        marks = set(patient.marks)
        for image in patient.images:
            if image.key in marks:
                owners[image.key].setdefault(patient.id, image.path)
    return [
        "The same pixels are under more than one patient: "
        + listed(f'{path} (patient "{name}")' for name, path in paths.items())
        + ". Keep the image with its own patient, or give one person one id."
        for paths in owners.values()
        if len(paths) > 1
    ]
