"""From one patient's rows of a label table to their label, side, fold and other columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from raamil.cohort.label_table import LabelTable, Row
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, JOINER, SIDES, Patient, class_key


@dataclass(slots=True)
class Draft:
    """What the join has found for one patient."""

    rows: list[Row] = field(default_factory=list)
    paths: dict[Path, None] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def first_fold(rows: Iterable[Row]) -> int:
    """The number from which a table counts its folds."""
    written = {_fold_key(text) for text in {row.fold for row in rows}} - {""}
    return 1 if written == {str(number + 1) for number in range(FOLDS)} else 0


def patient_of(table: LabelTable, name: str, draft: Draft, *, first_fold: int, need_labels: bool) -> Patient:
    problems = list(draft.problems)

    def report(what: str, rows: Sequence[Row] = draft.rows) -> None:
        problems.append(f'{table.at(*rows)}: patient "{name}" {what}')

    def agreed(column: str) -> str:
        rows = _differing(draft.rows, column)
        values = [getattr(row, column) for row in rows]
        if len(values) > 1:
            report(f"is both {' and '.join(values[:8])}. Keep one {column} for each patient.", rows)
        return values[0] if len(values) == 1 else ""

    label, split, fold_text = agreed("label"), agreed("split"), agreed("fold")
    blank = [row for row in draft.rows if not row.label]
    if need_labels and blank:
        report("has a blank label. Fill it in, or remove the row.", blank)

    side = SIDES.get(class_key(split))
    if split and side is None:
        report(f'has the split "{split}". Write {DEVELOPMENT} or {HOLDOUT}.')
    fold = None
    if fold_key := _fold_key(fold_text):
        fold = {str(number + first_fold): number for number in range(FOLDS)}.get(fold_key)
        if fold is None:
            report(f'has the fold "{fold_text}". Number the folds 0 to {FOLDS - 1}.')
    if fold is not None and side == HOLDOUT:
        report("is in the hold-out and in a fold. Leave a hold-out patient's fold blank.")
    if not draft.paths and not problems:
        report("has no images. Add them, or remove the row.")

    headers = dict.fromkeys(header for row in draft.rows for header in row.others)
    return Patient(
        name,
        " ".join(label.split()),
        _joined(row.site for row in draft.rows),
        side,
        fold,
        tuple(draft.paths),
        problems=tuple(problems),
        columns={header: _joined(row.others.get(header, "") for row in draft.rows) for header in headers},
    )


def _differing(rows: Iterable[Row], column: str) -> list[Row]:
    """The first row with each of a column's values."""
    distinct: dict[str, Row] = {}
    for row in rows:
        if text := getattr(row, column):
            key = class_key(text)
            distinct.setdefault(SIDES.get(key, key) if column == "split" else key, row)
    return list(distinct.values())


def _joined(values: Iterable[str]) -> str:
    distinct = [value for value in dict.fromkeys(values) if value]
    if len(distinct) > 1:
        distinct = sorted({class_key(value): value for value in distinct}.values())
    return JOINER.join(distinct)


def _fold_key(text: str) -> str:
    key = class_key(text).removeprefix("fold").lstrip("_")
    return "" if key in ("-1", "-", "na", "n/a", "#n/a", "nan", "none") else key
