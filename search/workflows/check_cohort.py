"""Auditing a cohort, and telling the user how it stands with the hold-out record."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from raamil.cohort.audit import audit
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Cohort, Source, grouped
from raamil.cohort.split import MAX_CLASSES, Places, draw_split
from raamil.errors import InputError
from raamil.features.view import View, shrinking_warnings
from raamil.files import write_atomically
from raamil.parallel import in_threads
from search import console
from search.command_text import command
from search.stores.locations import Location, file_name
from search.study.options import CheckOptions, options_of
from search.workflows.results import Audit

if TYPE_CHECKING:
    from search.holdout.record import Record


@dataclass(frozen=True)
class SplitCohort:
    """An audited cohort and its split. The cohort's errors and warnings include the split's."""

    cohort: Cohort
    places: Places

    def frame(self) -> pd.DataFrame:
        """A row for each patient. ``fold`` is missing in the hold-out, and ``split`` too where there is no label."""
        rows = []
        for patient in self.cohort.patients:
            fold = self.places.get(patient.id)
            side = HOLDOUT if fold is None else DEVELOPMENT
            rows.append((patient.id, patient.label, len(patient.paths), side if patient.label else None, fold))
        return pd.DataFrame(rows, columns=["patient_id", "label", "images", "split", "fold"]).astype({"fold": "Int64"})

    def table(self) -> str:
        patients, images = Counter[tuple[str | None, bool]](), Counter[tuple[str | None, bool]]()
        for patient in self.cohort.patients:
            for label in (patient.label, None) if patient.label else ():
                patients[label, self.places[patient.id] is None] += 1
                images[label, self.places[patient.id] is None] += len(patient.paths)
        rows = [
            (label or "all", *(count[label, held] for held in (False, True) for count in (patients, images)))
            for label in (*self.cohort.classes[:MAX_CLASSES], None)
        ]
        return console.table(["class", "development patients", "images", "hold-out patients", "images"], rows)


def check_cohort(location: Location, options: CheckOptions) -> Audit:
    source = options.required_source()
    record = _record(location)
    split = with_split(read_cohort(source), options.split_seed, record, options.folds_by)
    cohort = split.cohort
    errors = cohort.errors
    shrinking = shrinking_warnings(cohort.patients, options.tile)
    warnings = [*cohort.warnings, *shrinking, *fresh_test_hint(cohort, source, record)]
    drawn: list[str] = []
    if options.overviews:
        view = View(options.tile, options.mpp, options.slide_mpp, options.max_tiles)
        drawn, failures = _write_overviews(options.overviews, cohort, view)
        errors += grouped(failures)
    lines = [
        split.table() if cohort.classes else "No labelled patient was found.",
        "",
        *drawn,
        *(f"Warning: {text}" for text in warnings),
        *(f"Error: {text}" for text in errors),
        f"Errors: {len(errors)}. Warnings: {len(warnings)}.",
    ]
    return Audit(split.frame(), errors, warnings, "\n".join(lines))


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--overviews {folder} cannot be made ({error.strerror}). Give a folder of yours.") from None


def _write_overviews(folder: Path, cohort: Cohort, view: View) -> tuple[list[str], list[str]]:
    """What was drawn, as lines of the summary; and the errors of slides that turn out to be damaged."""
    from raamil.features.overviews import overview, slides_of  # It imports torch, which a plain check is spared.

    def write(job: tuple[str, Path, int | None]) -> int | str:
        name, path, quota = job
        try:
            content, tiles = overview(path, quota, view)
        except InputError as error:
            return str(error)
        write_atomically(folder / f"{file_name(name)}.png", content)
        return tiles

    jobs = [
        (f"{patient.id}-{number}-{path.stem}", path, quota)
        for patient in cohort.patients
        for number, (path, quota) in enumerate(slides_of(patient, view), 1)
    ]
    if not jobs:
        return ["--overviews draws whole slides, and no readable one was found."], []
    _make_folder(folder)
    with console.progress("Drawing slides") as progress:
        results = in_threads(write, jobs, progress)
    counts = [result for result in results if isinstance(result, int)]
    failures = [result for result in results if isinstance(result, str)]
    if not counts:
        return [], failures
    return [f"Overviews in {folder}: {len(counts)}, with {min(counts):,} to {max(counts):,} tiles a slide."], failures


def _record(location: Location) -> "Record | None":
    if not location.has_store:
        return None
    from search.holdout.record import Record  # Without a store, a check need not wait for MLflow.
    from search.stores.tracking import Tracker

    return Record.read(Tracker(location))


def read_cohort(source: Source) -> Cohort:
    with console.progress("Checking images") as progress:
        return audit(source, progress)


def with_split(cohort: Cohort, seed: int, record: "Record | None", folds_by: str | None = None) -> SplitCohort:
    cohort = record.recognised(cohort) if record else cohort
    split = draw_split(cohort, seed, record.remembered(cohort.patients, seed) if record else None, folds_by)
    faults, warnings = (*cohort.faults, *split.errors), (*cohort.warnings, *split.warnings)
    return SplitCohort(replace(cohort, faults=faults, warnings=warnings), split.places)


def fresh_test_hint(cohort: Cohort, source: Source, record: "Record | None") -> list[str]:
    """Where a known cohort has new patients, say what they could be used for before they are trained on."""
    patients = [patient.marks for patient in cohort.patients if patient.marks]
    if record is None or not (studies := record.studies_of(patients)):
        return []
    new = [marks for marks in patients if not (record.scored(marks) or record.studies_of([marks]))]
    evaluate = command("evaluate", {"study": studies[-1].study, **options_of(source)})
    hint = (
        f'{len(new)} patients are new since the study "{studies[-1].study}". Before any study trains on them, '
        f"they can be a fresh test of its model: {evaluate}"
    )
    return [hint] if new else []
