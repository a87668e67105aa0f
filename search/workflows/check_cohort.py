"""Auditing a cohort, and telling the user how it stands with the hold-out record."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from raamil.cohort.audit import audit
from raamil.cohort.covariates import checked_covariates, covariate_values, describe_covariate
from raamil.cohort.findings import Finding, grouped
from raamil.cohort.manifest import Cohort
from raamil.cohort.manifest_file import manifest_csv
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, Reading
from raamil.cohort.stated_split import with_stated_split
from raamil.errors import InputError, listed
from raamil.features.view import DEFAULT_MPP, USUAL_TILE, View, shrinking_warnings
from raamil.files import file_name
from raamil.marks.annotations import Marks, read_marks
from raamil.outputs import Writer
from raamil.parallel import in_threads
from raamil.sources.tiles import Cut
from raamil.sources.whole_slide import WholeSlide
from raamil.split import Assignment, draw_split
from raamil.stats.operating_point import Target
from raamil.tables.covariates import Covariates
from search import console
from search.command_text import command, flag
from search.stores.locations import Location
from search.study.options import CheckOptions, InputOptions, RunOptions, options_of
from search.workflows.results import Audit

if TYPE_CHECKING:
    from search.holdout.record import Record

MOST_ROWS = 30
"""With more classes, the table of patients has only its totals."""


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
        strata = self.cohort.manifest.strata
        patients = Counter[tuple[str | None, bool]]()
        images = Counter[tuple[str | None, bool]]()
        for patient in self.cohort.patients:
            for stratum in (strata[patient.id], None) if patient.label else ():
                patients[stratum, self.folds[patient.id] is None] += 1
                images[stratum, self.folds[patient.id] is None] += len(patient.paths)
        names = sorted(set(strata.values()))
        rows = [
            (name or "all", *(count[name, held] for held in (False, True) for count in (patients, images)))
            for name in (*names * (len(names) <= MOST_ROWS), None)
        ]
        heading = "class" if self.cohort.classes else "group"
        table = console.table([heading, "development patients", "images", "hold-out patients", "images"], rows)
        split_by = self.cohort.manifest.split_by
        return f"{table}\nThe split follows {split_by}." if split_by else table


def check_cohort(location: Location, options: CheckOptions) -> Audit:
    reading = options.required_reading()
    reading.outcome.require_meaning(options.given(), flag)
    writer = location.writer(reading.labels, reading.manifest)
    if options.out:
        writer.check_file("--out", options.out)
    record = _record(location)
    split = with_split(read_cohort(reading), reading, options, record)
    cohort = split.cohort
    errors = cohort.errors
    shrinking = shrinking_warnings(cohort.patients, options.tile)
    warnings = [*cohort.warnings, *map(str, shrinking), *fresh_test_hint(cohort, reading, record)]
    drawn = []
    if options.out:
        home = Path(os.path.abspath(options.out.parent))  # noqa: PTH100
        writer.file("--out", options.out, manifest_csv(cohort.manifest, home))
        drawn.append(f"Wrote the manifest to {options.out}. Correct it in a spreadsheet, and give it as --manifest.")
    try:
        drawn += [] if errors else _further_inputs(split, options, warnings)
    except InputError as error:
        errors.append(str(error))
    if options.overviews:
        overviews, failures = _write_overviews(writer, options.overviews, cohort, options.view())
        drawn += overviews
        errors += grouped(failures)
    lines = [
        *_how_it_was_read(cohort, reading),
        split.table() if cohort.manifest.strata else "No labelled patient was found.",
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
    labels = [patient.label for patient in cohort.patients if patient.label]
    outcomes = cohort.manifest.outcome.describe(labels) if labels else "Outcomes: none"
    kinds = Counter(source.plural for patient in cohort.patients for source in patient.sources)
    files = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "none that can be read"
    return [
        f"Files: {files}, in {reading.manifest or listed(reading.folders)}.",
        f"Patients: {len(cohort.patients):,}, told apart by {cohort.manifest.patients_by}.",
        f"{outcomes}, from {cohort.manifest.labels_by}.",
        "",
    ]


def _further_inputs(split: SplitCohort, options: CheckOptions, warnings: list[str]) -> list[str]:
    """How the marks and the covariates were read, as lines of the summary. Their warnings are added to the others."""
    cohort = split.cohort
    lines = []
    if options.annotations:
        marks = read_marks(
            options.annotations, cohort, options.normal_cells, (), options.encoding, options.abnormal_cells
        )
        warnings += map(str, marks.caveats)
        lines.append(marks.description)
    values = covariate_values(cohort.patients, Covariates.named(options.covariates))
    development = [patient for patient in cohort.patients if split.folds[patient.id] is not None]
    for column in checked_covariates(values, development, cohort.manifest.outcome).columns:
        lines.append(describe_covariate(column, [values[patient.id][column.name] for patient in development]))
    return lines


def marks_of(cohort: Cohort, options: RunOptions, target: Target | None) -> Marks:
    if options.annotations is None:
        return Marks({})
    positive = target.positive if target else ()
    marks = read_marks(
        options.annotations, cohort, options.normal_cells, positive, options.encoding, options.abnormal_cells
    )
    console.warn(*marks.caveats)
    console.say(marks.description)
    return marks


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


def with_split(cohort: Cohort, reading: Reading, options: InputOptions, record: "Record | None") -> SplitCohort:
    cohort = with_stated_split(cohort.manifest, reading.folders, options.holdout_where, options.ignore_split).cohort()
    seed = options.split_seed
    earlier = None
    if record:
        from search.holdout.twins import with_twins

        cohort = with_twins(cohort, record, options.different_people)
        earlier = record.earlier(cohort.patients, seed, ignore_stated=options.ignore_split)
    split = draw_split(cohort, seed, earlier, options.folds_by)
    manifest = cohort.manifest.noting(*split.caveats, errors=split.faults)
    return SplitCohort(replace(cohort, manifest=manifest), split.folds, split.stated)


def fresh_test_hint(cohort: Cohort, reading: Reading, record: "Record | None") -> list[str]:
    """Where a known cohort has new patients, say what they could be used for before they are trained on."""
    patients = [patient.hashes for patient in cohort.patients if patient.hashes]
    if record is None or not (studies := record.studies_of(patients)):
        return []
    new = [hashes for hashes in patients if not record.knows(hashes)]
    evaluate = command("evaluate", {"study": studies[-1].study, **options_of(reading)})
    hint = (
        f'{len(new)} patients are new since the study "{studies[-1].study}". Before any study trains on them, '
        f"they can be a fresh test of its model: {evaluate}"
    )
    return [hint] if new else []
