"""From one patient's rows of a label table to their label and other columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.label_table import LabelTable, Row
from raamil.cohort.patients import JOINER, Patient, class_key


@dataclass(slots=True)
class Draft:
    """What the join has found for one patient."""

    rows: list[Row] = field(default_factory=list)
    paths: dict[Path, None] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)


def patient_of(table: LabelTable, name: str, draft: Draft, *, need_labels: bool) -> Patient:
    problems = list(draft.problems)

    def report(kind: str, rows: Iterable[Row], cause: str, fix: str) -> None:
        problems.append(Finding(kind, f'{table.at(*rows)}: patient "{name}" {cause}', fix))

    first_rows: dict[str, Row] = {}
    for row in draft.rows:
        if row.label:
            first_rows.setdefault(class_key(row.label), row)
    labels = [row.label for row in first_rows.values()]
    if len(labels) > 1:
        both = " and ".join(labels[:8])
        report("two labels", first_rows.values(), f"is both {both}", "Keep one label for each patient.")
    if need_labels and (blank := [row for row in draft.rows if not row.label]):
        report("blank label", blank, "has a blank label", "Fill it in, or remove the row.")
    if not draft.paths and not problems:
        report("no files", draft.rows, "has no images", "Add them, or remove the row.")
    headers = dict.fromkeys(header for row in draft.rows for header in row.others)
    return Patient(
        name,
        label=" ".join(labels[0].split()) if len(labels) == 1 else "",
        site=_joined(row.site for row in draft.rows),
        paths=tuple(draft.paths),
        problems=tuple(problems),
        columns={header: _joined(row.others.get(header, "") for row in draft.rows) for header in headers},
        rows=tuple(row.number for row in draft.rows),
    )


def _joined(values: Iterable[str]) -> str:
    distinct = [value for value in dict.fromkeys(values) if value]
    if len(distinct) > 1:
        distinct = sorted({class_key(value): value for value in distinct}.values())
    return JOINER.join(distinct)
