"""From one patient's rows of a label table to their label and other columns."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.label_table import LabelTable, Row
from raamil.cohort.patients import JOINER, Patient
from raamil.cohort.spellings import means_missing
from raamil.tables.categories import class_key


@dataclass(slots=True)
class Draft:
    """What the join has found for one patient."""

    rows: list[Row] = field(default_factory=list)
    paths: dict[Path, None] = field(default_factory=dict)
    problems: list[Finding] = field(default_factory=list)


def patient_of(table: LabelTable, name: str, draft: Draft, missing: Collection[str], *, need_labels: bool) -> Patient:
    """``missing`` has the table's labels that stand for no diagnosis."""
    problems = list(draft.problems)

    def report(kind: str, rows: Iterable[Row], cause: str, fix: str) -> None:
        problems.append(Finding(kind, f'{table.at(*rows)}: patient "{name}" {cause}', fix))

    # A further row, as of a repeating form or a second treatment, need not repeat the diagnosis. One that brings a
    # file of its own must, or that file would take a diagnosis which nobody gave it.
    diagnosed = [row for row in draft.rows if row.label and row.label not in missing]
    covered = {(row.slide, row.image, row.path) for row in diagnosed} | ({("", "", "")} if diagnosed else set())
    telling = [*diagnosed, *(row for row in draft.rows if (row.slide, row.image, row.path) not in covered)]
    first_rows: dict[str, Row] = {}
    for row in telling:
        if row.label:
            first_rows.setdefault(class_key(row.label), row)
    labels = [row.label for row in first_rows.values()]
    if not diagnosed:
        labels = labels[:1]
    if len(labels) > 1:
        both = " and ".join(labels[:8])
        report("two labels", first_rows.values(), f"is both {both}", "Keep one label for each patient.")
    if need_labels and (diagnosed or not labels) and (blank := [row for row in telling if not row.label]):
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
    if len(distinct) > 1:
        distinct = [value for value in distinct if not means_missing(value, distinct)] or distinct[:1]
    return JOINER.join(distinct)
