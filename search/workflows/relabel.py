"""Amending a look with corrected labels, which takes no new look."""

from pathlib import Path

from raamil.cohort.label_table import read_label_table
from raamil.cohort.patients import Cohort, class_key, grouped
from raamil.errors import InputError, listed, refuse_errors
from search import console
from search.command_text import command
from search.holdout.amendments import amend, labels_by_patient
from search.holdout.look_runs import read_look
from search.holdout.record import Look
from search.reporting.findings import Findings, Result, gather
from search.reporting.page import publish_report
from search.study.options import EvaluateOptions
from search.study.plan import Plan
from search.study.stored import StoredStudy


def relabel(study: StoredStudy, path: Path, options: EvaluateOptions) -> tuple[Findings, Result]:
    """The study's findings, and among them the amended look's. The caller holds the study's locks."""
    if options.again:
        raise InputError("--relabel takes no new look, so --again has nothing to do. Leave one of them out.")
    stored = _look_to_amend(gather(study), options).stored
    table = read_label_table(
        path, id_column=options.id_column, label_column=options.label_column, encoding=options.encoding
    )
    refuse_errors(grouped(table.errors))
    labels = labels_by_patient(path, table.rows, stored.table.ids, study.plan.classes)
    if not labels:
        raise InputError(
            f"{path} labels none of the patients of look {stored.look.number}, who are {listed(stored.table.ids)}. "
            "Check its ids, or name their column with --id-column."
        )
    everyone = {member.id for member in study.plan.members} | set(stored.table.ids)
    if strangers := sorted({row.patient for row in table.rows} - everyone):
        console.warn(f"{path} has patients whom the study does not know, and they are ignored: {listed(strangers)}.")
    with study.at_work():
        if amend(study, stored, labels, path.name) is None:
            console.say(f"{path} has the labels that look {stored.look.number} has already, so nothing is amended.")
        findings = publish_report(study)
    return findings, findings.result_of(stored.look)


def corrected_labels(plan: Plan, cohort: Cohort) -> dict[str, str]:
    """The hold-out patients to whom the cohort's table now gives another of the model's classes."""
    classes = {class_key(name): name for name in plan.classes}
    now = {patient.id: classes.get(class_key(patient.label)) for patient in cohort.patients}
    return {member.id: label for member in plan.holdout if (label := now.get(member.id)) and label != member.label}


def amend_from_table(study: StoredStudy, look: Look, corrected: dict[str, str]) -> None:
    """A new look scores the study's own labels, and shows the ``corrected_labels`` beside them."""
    if corrected and (stored := read_look(study, look)):
        amend(study, stored, corrected, "the cohort's table")


def _look_to_amend(findings: Findings, options: EvaluateOptions) -> Result:
    name = findings.study.plan.name
    if options.folder is None:
        if findings.holdout is None:
            again = any(map(findings.record.scored, findings.study.plan.holdout_marks))
            raise InputError(
                f'The champion of "{name}" has no look at the hold-out to amend. Correct the cohort\'s own table and '
                f"take one, which shows both results: {command('evaluate', {'study': name, 'again': again})}"
            )
        return findings.holdout
    cohort = options.folder.resolve().name
    for result in reversed(findings.externals):
        if result.stored.details["cohort"] == cohort:
            return result
    raise InputError(f'The champion of "{name}" has no look at "{cohort}" to amend. For the hold-out, leave it out.')
