"""Amending a look with corrected labels, which takes no new look."""

from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding, Kind, grouped
from raamil.cohort.ids import IdPattern, NameMatcher
from raamil.cohort.label_table import Line, read_label_table, read_table
from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import Reading
from raamil.errors import InputError, listed, refuse_errors
from raamil.tables.values import class_key
from search import console
from search.command_text import command
from search.holdout.amendments import amend
from search.holdout.look_runs import StoredLook, read_look
from search.holdout.record import Look
from search.reporting.page import publish_report
from search.reporting.study_results import LookResult, StudyResults, gather
from search.study.options import EvaluateOptions
from search.study.plan import Plan
from search.study.stored import StoredStudy


def relabel(study: StoredStudy, path: Path, options: EvaluateOptions) -> tuple[StudyResults, LookResult]:
    """The study's findings, and among them the amended look's. The caller holds the study's locks."""
    if options.again:
        raise InputError("--relabel takes no new look, so --again has nothing to do. Leave one of them out.")
    stored = _look_to_amend(gather(study), options).stored
    labels = _labels(path, _reading(study, path, options, stored), study.plan, stored)
    scored = {patient: label for patient, label in labels.items() if patient in stored.table.ids}
    trained_on = {enrolled.id: enrolled.label for enrolled in study.plan.development if stored.look.level == "holdout"}
    if changed := [name for name, label in trained_on.items() if labels.get(name, label) != label]:
        cause = f"{path} changes the labels of the development patients {listed(changed, 30)}"
        fix = "The model was trained on their first labels, so only a new study can take those corrections."
        if not scored:
            raise InputError(f"{cause}. {fix}")
        console.warn(f"{cause}. {fix} The look's own patients are amended.")
    if not scored:
        raise InputError(
            f"{path} labels none of the patients of look {stored.look.number}, who are {listed(stored.table.ids)}. "
            "Check its ids, or name their column with --id-column."
        )
    with study.at_work():
        if amend(study, stored, scored, path.name) is None:
            console.say(f"{path} has the labels that look {stored.look.number} has already, so nothing is amended.")
        results = publish_report(study)
    return results, results.result_of(stored.look)


def _reading(study: StoredStudy, path: Path, options: EvaluateOptions, look: StoredLook) -> Reading:
    """The table is read as the look's own was, unless the options say otherwise or it has the review page's columns."""
    studys = study.request.reading
    is_the_studys = studys is not None and (path.resolve().parent == studys.data.resolve() or path == studys.labels)
    reading = Reading(
        path.parent,
        id_column=options.id_column,
        label_column=options.label_column,
        id_pattern=options.id_pattern,
        encoding=options.encoding or (studys.encoding if studys and is_the_studys else None),
    )
    if read_table(path, reading.encoding, lambda cells: cells == ["patient_id", "label", "note"]):
        reading = replace(reading, id_column="patient_id", label_column="label")
    return reading.inheriting(study.request.habits if look.look.level == "holdout" else look.details["habits"])


def _labels(path: Path, reading: Reading, plan: Plan, look: StoredLook) -> dict[str, str]:
    """What the table says of the look's and the study's patients, in the model's spelling. A blank changes nothing."""
    table = read_label_table(path, reading)
    pattern = IdPattern.of(reading)
    scored = set(look.table.ids)
    known = NameMatcher(scored | {enrolled.id for enrolled in plan.patients})
    spellings = {class_key(name): name for name in plan.classes}
    first_rows = dict[str, Line]()
    strangers = []
    faults = list(table.errors)
    for row in (row for row in table.lines if row.patient and row.label):
        fitting = known.fits(row.patient) or known.fits((pattern and pattern.id_in(row.patient)) or "")
        if len(fitting) != 1:
            strangers.append(row.patient)
            continue
        first = first_rows.setdefault(fitting[0], row)
        if class_key(row.label) != class_key(first.label):
            cause = f'{first.where} and {row.where}: patient "{row.patient}" is both {first.label} and {row.label}'
            faults.append(Finding(Kind.UNUSABLE, cause, "Keep one diagnosis for each patient."))
        elif fitting[0] in scored and class_key(row.label) not in spellings:
            cause = f'{row.where}: the model has no class "{row.label}"'
            faults.append(Finding(Kind.UNUSABLE, cause, f"Use {listed(plan.classes, 30)}."))
    refuse_errors(grouped(faults))
    if strangers:
        console.warn(f"{path} has patients whom the study does not know, and they are ignored: {listed(strangers)}.")
    return {patient: spellings.get(class_key(row.label), row.label) for patient, row in first_rows.items()}


def corrected_labels(plan: Plan, cohort: Cohort) -> dict[str, str]:
    """The hold-out patients to whom the cohort's table now gives another of the model's classes."""
    now = {patient.id: plan.outcome.spelling(patient.label) for patient in cohort.patients}
    return {
        enrolled.id: label for enrolled in plan.holdout if (label := now.get(enrolled.id)) and label != enrolled.label
    }


def amend_from_table(study: StoredStudy, look: Look, corrected: dict[str, str]) -> None:
    """A new look scores the study's own labels, and shows the ``corrected_labels`` beside them."""
    if corrected and (stored := read_look(study, look)):
        amend(study, stored, corrected, "the cohort's table")


def _look_to_amend(results: StudyResults, options: EvaluateOptions) -> LookResult:
    name = results.study.plan.name
    if options.cohort_name is None:
        if results.holdout is None:
            again = any(map(results.record.scored, results.study.plan.holdout_hashes))
            raise InputError(
                f'The champion of "{name}" has no look at the hold-out to amend. Correct the cohort\'s own table and '
                f"take one, which shows both results: {command('evaluate', {'study': name, 'again': again})}"
            )
        return results.holdout
    cohort = options.cohort_name
    for result in reversed(results.externals):
        if result.stored.details["cohort"] == cohort:
            return result
    raise InputError(f'The champion of "{name}" has no look at "{cohort}" to amend. For the hold-out, leave it out.')
