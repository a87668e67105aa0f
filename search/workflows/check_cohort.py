"""Auditing a cohort, and telling the user how it stands with the hold-out record."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from raamil.cohort.audit import audit
from raamil.cohort.findings import Finding, grouped
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Cohort, Reading
from raamil.cohort.split import MAX_CLASSES, Assignment, draw_split
from raamil.cohort.stated_split import with_stated_split
from raamil.errors import InputError, listed
from raamil.features.view import DEFAULT_MPP, USUAL_TILE, View, shrinking_warnings
from raamil.files import file_name
from raamil.outputs import Writer
from raamil.parallel import in_threads
from raamil.sources.tiles import Cut
from raamil.sources.whole_slide import WholeSlide
from search import console
from search.command_text import command
from search.stores.locations import Location
from search.study.options import CheckOptions, SplitOptions, options_of
from search.workflows.results import Audit

if TYPE_CHECKING:
    from search.holdout.record import Record


@dataclass(frozen=True)
class SplitCohort:
    """An audited cohort and its split. The cohort's errors and warnings include the split's."""

    cohort: Cohort
    folds: Assignment
    stated: frozenset[str] = frozenset()
    """The patients whose side a user gave."""

    def frame(self) -> pd.DataFrame:
        """A row for each patient. ``fold`` is missing in the hold-out, and ``split`` too where there is no label."""
        rows = []
        for patient in self.cohort.patients:
            fold = self.folds.get(patient.id)
            side = HOLDOUT if fold is None else DEVELOPMENT
            rows.append((patient.id, patient.label, len(patient.paths), side if patient.label else None, fold))
        return pd.DataFrame(rows, columns=["patient_id", "label", "images", "split", "fold"]).astype({"fold": "Int64"})

    def table(self) -> str:
        patients, images = Counter[tuple[str | None, bool]](), Counter[tuple[str | None, bool]]()
        for patient in self.cohort.patients:
            for label in (patient.label, None) if patient.label else ():
                patients[label, self.folds[patient.id] is None] += 1
                images[label, self.folds[patient.id] is None] += len(patient.paths)
        rows = [
            (label or "all", *(count[label, held] for held in (False, True) for count in (patients, images)))
            for label in (*self.cohort.classes[:MAX_CLASSES], None)
        ]
        table = console.table(["class", "development patients", "images", "hold-out patients", "images"], rows)
        return f"{table}\nThe split follows {self.cohort.split_by}." if self.cohort.split_by else table


def check_cohort(location: Location, options: CheckOptions) -> Audit:
    reading = options.required_reading()
    record = _record(location)
    split = with_split(read_cohort(reading), reading, options, record)
    cohort = split.cohort
    errors = cohort.errors
    shrinking = shrinking_warnings(cohort.patients, options.tile)
    warnings = [*cohort.warnings, *map(str, shrinking), *fresh_test_hint(cohort, reading, record)]
    drawn: list[str] = []
    if options.overviews:
        drawn, failures = _write_overviews(location.writer(), options.overviews, cohort, options.view())
        errors += grouped(failures)
    lines = [
        *_how_it_was_read(cohort, reading),
        split.table() if cohort.classes else "No labelled patient was found.",
        "",
        *drawn,
        *(f"Warning: {text}" for text in warnings),
        *(f"Error: {text}" for text in errors),
        f"Errors: {len(errors)}. Warnings: {len(warnings)}.",
    ]
    return Audit(split.frame(), errors, warnings, "\n".join(lines))


def _how_it_was_read(cohort: Cohort, reading: Reading) -> list[str]:
    if not cohort.patients:
        return []
    kinds = Counter(source.plural for patient in cohort.patients for source in patient.sources)
    files = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "none that can be read"
    return [
        f"Files: {files}, in {reading.data}.",
        f"Patients: {len(cohort.patients):,}, told apart by {cohort.patients_by}.",
        f"Diagnoses: {listed(cohort.classes) or 'none'}, from {cohort.labels_by}.",
        "",
    ]


def _write_overviews(writer: Writer, folder: Path, cohort: Cohort, view: View) -> tuple[list[str], list[Finding]]:
    """What was drawn, as lines of the summary; and the errors of slides that turn out to be damaged."""
    from raamil.heatmaps import signed_png  # It imports Matplotlib, which a plain check is spared.

    cut = Cut((1, 1), (0, 0), view.tile or USUAL_TILE, view.mpp or DEFAULT_MPP, edge_strips=True)

    def write(job: tuple[Path, WholeSlide, int | None]) -> int | Finding:
        out, slide, quota = job
        try:
            picture, tiles = slide.overview(cut, quota)
        except InputError as error:
            return Finding.of_error(error)
        writer.file("--overviews", out, signed_png(picture))
        return tiles

    jobs = []
    for patient in (patient for patient in cohort.patients if patient.sources):
        shares = zip(patient.sources_by_key, view.quotas(len(patient.sources)), strict=True)
        slides = [(source, quota) for source, quota in shares if isinstance(source, WholeSlide)]
        for number, (slide, quota) in enumerate(slides, 1):
            jobs.append((folder / f"{file_name(f'{patient.id}-{number}-{slide.path.stem}')}.png", slide, quota))
    if not jobs:
        return ["--overviews draws whole slides, and no readable one was found."], []
    for out, _, _ in jobs:
        writer.check_file("--overviews", out)
    with console.progress("Drawing slides") as progress:
        results = in_threads(write, jobs, progress)
    counts = [result for result in results if isinstance(result, int)]
    failures = [result for result in results if isinstance(result, Finding)]
    if not counts:
        return [], failures
    return [f"Overviews in {folder}: {len(counts)}, with {min(counts):,} to {max(counts):,} tiles a slide."], failures


def _record(location: Location) -> "Record | None":
    if not location.has_store:
        return None
    from search.holdout.record import Record  # Without a store, a check need not wait for MLflow.
    from search.stores.tracking import Tracker

    return Record.read(Tracker(location))


def read_cohort(reading: Reading) -> Cohort:
    with console.progress("Checking images") as progress:
        return audit(reading, progress)


def with_split(cohort: Cohort, reading: Reading, options: SplitOptions, record: "Record | None") -> SplitCohort:
    cohort = with_stated_split(cohort, reading.data, options.holdout_where or (), options.ignore_split)
    seed, earlier = options.split_seed or 0, None
    if record:
        cohort = record.recognised(cohort)
        earlier = record.earlier(cohort.patients, seed, ignore_stated=options.ignore_split)
    split = draw_split(cohort, seed, earlier, options.folds_by)
    return SplitCohort(cohort.noting(*split.caveats, faults=split.faults), split.folds, split.stated)


def fresh_test_hint(cohort: Cohort, reading: Reading, record: "Record | None") -> list[str]:
    """Where a known cohort has new patients, say what they could be used for before they are trained on."""
    patients = [patient.hashes for patient in cohort.patients if patient.hashes]
    if record is None or not (studies := record.studies_of(patients)):
        return []
    new = [hashes for hashes in patients if not (record.scored(hashes) or record.studies_of([hashes]))]
    evaluate = command("evaluate", {"study": studies[-1].study, **options_of(reading)})
    hint = (
        f'{len(new)} patients are new since the study "{studies[-1].study}". Before any study trains on them, '
        f"they can be a fresh test of its model: {evaluate}"
    )
    return [hint] if new else []
