"""Joining a label table's rows to the images on disk."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from raamil.cohort import file_search
from raamil.cohort.label_table import LabelTable, Row
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, Cohort, Patient, Source, class_key
from raamil.errors import listed
from raamil.images.decoding import SUFFIXES

SIDES = {
    **dict.fromkeys(["development", "dev", "train", "training", "val", "valid", "validation", "cv"], DEVELOPMENT),
    **dict.fromkeys(["holdout", "hold-out", "hold_out", "heldout", "held-out", "test", "testing"], HOLDOUT),
}
_TOTALS = {"total", "totals", "grand total", "sum", "count"}


@dataclass
class _Draft:
    rows: list[Row] = field(default_factory=list)
    paths: dict[Path, None] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def join(source: Source, table: LabelTable, *, need_labels: bool) -> Cohort:
    """The table's patients. Without ``need_labels``, folders that it leaves out are patients too."""
    root = file_search.image_root(source.data)
    errors, warnings = list(table.errors), list(table.warnings)
    if source.id_pattern:
        groups, unmatched = file_search.by_pattern(root, source.id_pattern)
        errors += unmatched
    else:
        groups = file_search.by_folder(root)
    for row in table.rows:
        if not row.patient and (row.label or row.slide or row.path):
            errors.append(f"{table.at(row)}: the patient id is blank. Fill it in, or remove the row.")
    rows = [row if need_labels else replace(row, split="", fold="") for row in table.rows if row.patient]

    names = file_search.NameMatcher(groups)
    if rows and rows[-1].patient.casefold().strip(":") in _TOTALS and not names.fits(rows[-1].patient):
        warnings.append(f"{table.at(rows.pop())} was taken for a row of totals, and passed over.")
    if groups and not source.id_pattern and not (_matches(rows, "patient", names) or _matches(rows, "slide", names)):
        groups = file_search.one_level_down(root) or groups  # Such as <label>/<patient>/, or train/<patient>/.
    drafts = _drafts(source, table, rows, groups, errors, warnings)

    used = {os.path.normpath(path.absolute()) for draft in drafts.values() for path in draft.paths}
    left = [path for path in file_search.pictures_below(root) if os.path.normpath(path.absolute()) not in used]
    spare = set(left)
    rowless = {name: paths for name, paths in groups.items() if paths and spare.issuperset(paths)}
    spare.difference_update(*rowless.values())
    first_fold = 1 if {_fold_key(row.fold) for row in rows} - {""} == {str(n + 1) for n in range(FOLDS)} else 0
    if first_fold:
        warnings.append(f"{table.path}: folds 1 to {FOLDS} were read as folds 0 to {FOLDS - 1}.")
    patients = [_patient(table, name, draft, first_fold, need_labels) for name, draft in drafts.items()]
    if not need_labels:
        patients += [Patient(name, paths=tuple(paths)) for name, paths in rowless.items() if name not in drafts]
    elif rowless:
        warnings.append(f"{root}: no row of {table.path.name} names {listed(rowless)}, so they are left out.")
    if spare:
        warnings.append(f"{root}: no row of {table.path.name} covers {listed(sorted(spare))}, so they are left out.")
    return Cohort(tuple(patients), tuple(errors), tuple(warnings))


def _matches(rows: list[Row], column: str, names: file_search.NameMatcher) -> int:
    return sum(bool(names.fits(name)) for name in {getattr(row, column) for row in rows} if name)


def _drafts(
    source: Source,
    table: LabelTable,
    rows: list[Row],
    groups: file_search.Groups,
    errors: list[str],
    warnings: list[str],
) -> dict[str, _Draft]:
    """Find each row's images through its path, else its slide, else its patient."""
    root, names = file_search.image_root(source.data), file_search.NameMatcher(groups)
    finder = file_search.PathFinder(root, [source.data, root, table.path.parent])
    if any(
        row.path and (Path(row.path).suffix.lower() in SUFFIXES or finder.find(row.path, row.patient)) for row in rows
    ):
        return _from_paths(table, rows, finder)
    if any(row.slide and os.path.isdir(root / row.patient / row.slide) for row in rows):  # noqa: PTH112
        return _from_paths(table, [replace(row, path=f"{row.patient}/{row.slide or '?'}") for row in rows], finder)
    by_patient, by_slide = _matches(rows, "patient", names), _matches(rows, "slide", names)
    if by_slide == by_patient > 0 and any(row.slide != row.patient for row in rows):
        errors.append(
            f"{table.path}: the names in {root} fit both the patient and the slide column, which differ. "
            "Remove the column that they do not stand for."
        )
    return _from_groups(table, rows, groups, "slide" if by_slide > by_patient else "patient", root, warnings)


def _from_paths(table: LabelTable, rows: list[Row], finder: file_search.PathFinder) -> dict[str, _Draft]:
    drafts: dict[str, _Draft] = defaultdict(_Draft)
    for row in rows:
        draft = drafts[row.patient]
        draft.rows.append(row)
        place = finder.find(row.path, row.patient, row.slide) if row.path else None
        if place is None:
            draft.problems.append(
                f'{table.at(row)}: "{row.path}" of patient "{row.patient}" is not in {finder.root}. '
                "Correct it, or remove the row."
            )
        else:
            draft.paths.update(dict.fromkeys(file_search.pictures_below(place) if place.is_dir() else [place]))
    return drafts


def _from_groups(
    table: LabelTable, rows: list[Row], groups: file_search.Groups, column: str, root: Path, warnings: list[str]
) -> dict[str, _Draft]:
    names = file_search.NameMatcher(groups)
    written = {getattr(row, column) for row in rows}
    drafts: dict[str, _Draft] = defaultdict(_Draft)
    respelled: dict[str, str] = {}
    for row in rows:
        text = getattr(row, column)
        fits = names.fits(text)
        # "7" beside "007" is another patient: a name that some row spells exactly is that row's.
        name = fits[0] if len(fits) == 1 and (fits[0] == text or fits[0] not in written) else None
        draft = drafts[name if name and column == "patient" else row.patient]
        draft.rows.append(row)
        if name is not None and groups[name]:
            draft.paths.update(dict.fromkeys(groups[name]))
            respelled |= {text: name} if name != text else {}
        elif len(fits) > 1:
            draft.problems.append(
                f'{table.at(row)}: "{text}" could be any of {listed(fits)} in {root}. '
                "Format the column as text, and write the id in full."
            )
        else:
            advice = "Add them" if groups else "Group them in folders or with an --id-pattern that fits"
            owner = "" if column == "patient" else f' of patient "{row.patient}"'
            draft.problems.append(
                f'{table.at(row)}: {column} "{text}"{owner} has no images in {root}. {advice}, or remove the row.'
            )
    if respelled:
        pairs = listed(f'"{text}" as "{name}"' for text, name in respelled.items())
        warnings.append(f"{table.path}: ids were read as the one name on disk that fits: {pairs}.")
    return drafts


def _fold_key(text: str) -> str:
    key = class_key(text).removeprefix("fold").lstrip("_")
    return "" if key in ("-1", "-", "na", "n/a", "#n/a", "nan", "none") else key


def _patient(table: LabelTable, name: str, draft: _Draft, first_fold: int, need_labels: bool) -> Patient:
    problems, values = draft.problems, {}
    for column in ("label", "split", "fold"):
        distinct: dict[str, Row] = {}
        for row in draft.rows:
            if key := class_key(getattr(row, column)):
                distinct.setdefault(SIDES.get(key, key) if column == "split" else key, row)
        found = [getattr(row, column) for row in distinct.values()]
        values[column] = found[0] if len(found) == 1 else ""
        if len(found) > 1:
            problems.append(
                f'{table.at(*distinct.values())}: patient "{name}" is both {" and ".join(found)}. '
                f"Keep one {column} for each patient."
            )
    if need_labels and (blank := [row for row in draft.rows if not row.label]):
        problems.append(f'{table.at(*blank)}: patient "{name}" has a blank label. Fill it in, or remove the row.')

    where = f'{table.at(*draft.rows)}: patient "{name}"'
    side = SIDES.get(class_key(values["split"]))
    fold = {str(n + first_fold): n for n in range(FOLDS)}.get(_fold_key(values["fold"]))
    if values["split"] and side is None:
        problems.append(f'{where} has the split "{values["split"]}". Write {DEVELOPMENT} or {HOLDOUT}.')
    if fold is None and _fold_key(values["fold"]):
        problems.append(f'{where} has the fold "{values["fold"]}". Number the folds 0 to {FOLDS - 1}.')
    if fold is not None and side == HOLDOUT:
        problems.append(f"{where} is in the hold-out and in a fold. Leave a hold-out patient's fold blank.")
    if not draft.paths and not problems:
        problems.append(f"{where} has no images. Add them, or remove the row.")
    label = " ".join(values["label"].split())
    site = " + ".join(sorted({class_key(row.site): row.site for row in draft.rows if row.site}.values()))
    return Patient(name, label, site, side, fold, tuple(draft.paths), problems=tuple(problems))
