"""Joining a label table's rows to the files on disk."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from raamil.cohort.disk.companions import companions
from raamil.cohort.disk.names import Groups, IdPattern, Level, NameMatcher, best_level, loosely
from raamil.cohort.disk.paths import PathFinder
from raamil.cohort.disk.tree import Folder, Scanner, stands_alone, without_suffix
from raamil.cohort.label_table import LabelTable, Row
from raamil.cohort.patients import FOLDS, SIDES, Cohort, Patient, Source, class_key
from raamil.cohort.table_rows import Draft, first_fold, patient_of
from raamil.cohort.table_search import with_slide_table
from raamil.errors import InputError, listed

MAX_MISSING_PATHS = 20_000
"""Each is sought in a score of places, so the search ends here."""

_TOTALS = {"total", "totals", "grand total", "sum", "count"}
_PROBED_ROWS = 2000
"""How many rows are tried, to tell whether a column holds paths."""


def join(source: Source, table: LabelTable, scanner: Scanner, root: Folder, *, need_labels: bool) -> Cohort:
    """The table's patients. Without ``need_labels``, folders and slides that it leaves out are patients too."""
    names_files = any(row.slide or row.path or row.image for row in table.rows)
    if not (names_files or source.id_pattern or best_level(root, (row.patient for row in table.rows)).fit):
        table = with_slide_table(source, table)
    return _Join(source, table, scanner, root, need_labels).cohort()


class _Join:
    def __init__(self, source: Source, table: LabelTable, scanner: Scanner, root: Folder, need_labels: bool) -> None:
        self.table, self.root, self.need_labels = table, root, need_labels
        self.what = "feature files" if source.features else "images"
        self.errors, self.warnings = list(table.errors), list(table.warnings)
        self.drafts: dict[str, Draft] = defaultdict(Draft)
        self.listed_files: set[Path] = set()
        """The files that a row names one by one. They are specimens, whatever they are called."""
        self.pattern = IdPattern(source.id_pattern) if source.id_pattern else None
        self.by_pattern = self._pattern_groups() if self.pattern else None
        self.rows = self._usable_rows()
        bases = [source.data, root.path, table.path.parent]
        self.finder = PathFinder(scanner, root, bases, {row.patient for row in self.rows})
        self.suffixes = scanner.suffixes

    def cohort(self) -> Cohort:
        groups = self._find_files()
        first = first_fold(self.rows)
        if first:
            self.warnings.append(f"{self.table.path}: folds 1 to {FOLDS} were read as folds 0 to {FOLDS - 1}.")
        rowless = self._rowless(groups)
        self._warn_of_pooled_sides()
        patients = [
            patient_of(self.table, name, draft, first_fold=first, need_labels=self.need_labels)
            for name, draft in self.drafts.items()
        ]
        if not self.need_labels:
            patients += [Patient(name, paths=tuple(rowless[name])) for name in rowless if name not in self.drafts]
        aside = [path for patient in patients for path in companions(patient.paths) if path not in self.listed_files]
        return Cohort(tuple(patients), tuple(self.errors), tuple(self.warnings), tuple(aside))

    def _pattern_groups(self) -> Groups:
        assert self.pattern is not None
        groups, unmatched = self.pattern.groups(self.root)
        self.errors += unmatched
        return groups

    def _usable_rows(self) -> list[Row]:
        rows = []
        for row in self.table.rows:
            if row.patient:
                rows.append(row if self.need_labels else replace(row, split="", fold=""))
            elif row.label or row.slide or row.path:
                self.errors.append(f"{self.table.at(row)}: the patient id is blank. Fill it in, or remove the row.")
        if rows and rows[-1].patient.casefold().strip(":") in _TOTALS:
            last = rows[-1].patient
            if not (last in (self.by_pattern or {}) or best_level(self.root, [last]).fit):
                self.warnings.append(f"{self.table.at(rows.pop())} was taken for a row of totals, and passed over.")
        if not rows and not self.errors:
            self.errors.append(f"{self.table.path} has no row with a patient id. Add a row for each patient.")
        return rows

    def _find_files(self) -> Groups:
        """Find each row's files through its path, else its slide, else its patient; give the groups on disk."""
        patients, slides = self._level("patient"), self._level("slide")
        if not patients.fit and not slides.fit and any(row.image for row in self.rows):
            self.rows = [replace(row, slide=row.image) for row in self.rows]
            slides = self._level("slide")
        if self._has_paths():
            self._from_paths(self.rows)
            return patients.groups
        if self._has_slides_in_patient_folders():
            self._from_paths([replace(row, path=f"{row.patient}/{row.slide or '?'}") for row in self.rows])
            return patients.groups
        if self.pattern and not patients.fit and not slides.fit:  # The table's ids are slides' names too.
            self.rows = [replace(row, patient=self.pattern.id_in(row.patient) or row.patient) for row in self.rows]
            patients = self._level("patient")

        same_depth = slides.depth == patients.depth
        differ = any(loosely(row.slide) != loosely(row.patient) for row in self.rows if row.slide)
        if same_depth and slides.fit == patients.fit > 0 and differ:
            self.errors.append(
                f"{self.table.path}: the names in {self.root.path} fit both the patient and the slide column, "
                "which differ. Remove the column that they do not stand for."
            )
        reaches_more = slides.fit > patients.fit and (slides.depth <= patients.depth or not patients.fit)
        lie_in_patient_folders = slides.depth > patients.depth and slides.fit >= patients.fit and slides.names_slides
        column, level = ("slide", slides) if reaches_more or lie_in_patient_folders else ("patient", patients)
        if not level.fit and any(row.slide for row in self.rows) and level.groups:
            column = "slide"
        self._from_groups(column, level.groups)
        if scattered := level.scattered():
            self.warnings.append(
                f"{self.root.path}: {listed(scattered)} were each found in several folders, and pooled."
            )
        return level.groups

    def _level(self, column: str) -> Level:
        ids = {getattr(row, column) for row in self.rows} - {""}
        if self.by_pattern is None:
            return best_level(self.root, ids)
        units = [(name, Folder(self.root.path / "", tuple(paths))) for name, paths in self.by_pattern.items()]
        return Level(0, list(units), {loosely(text) for text in ids})

    def _has_paths(self) -> bool:
        rows = [row for row in self.rows if row.path]
        if any(os.path.splitext(row.path)[1].lower() in self.suffixes for row in rows):  # noqa: PTH122
            return True
        return any(self.finder.find(row.path, row.patient) for row in rows[:_PROBED_ROWS])

    def _has_slides_in_patient_folders(self) -> bool:
        folders = {folder.name for folder in self.root.folders}
        rows = [row for row in self.rows if row.slide and row.patient in folders]
        places = (self.finder.at(f"{self.root.path}/{row.patient}/{row.slide}") for row in rows)
        return any(place and (place.is_dir() or stands_alone(place)) for place in places)

    def _from_paths(self, rows: list[Row]) -> None:
        missing = []
        for row in rows:
            draft = self.drafts[row.patient]
            draft.rows.append(row)
            place = self.finder.find(row.path, row.patient, row.slide) if row.path else None
            if place is None:
                missing.append(row.path)
                if len(missing) > MAX_MISSING_PATHS:
                    raise InputError(
                        f"{self.table.path}: over {MAX_MISSING_PATHS:,} of its paths are not in {self.root.path}, "
                        f"such as {listed(missing[:3])}. Correct them, or remove those rows."
                    )
                draft.problems.append(
                    f'{self.table.at(row)}: "{row.path}" of patient "{row.patient}" is not in {self.root.path}. '
                    "Correct it, or remove the row."
                )
            else:
                draft.paths.update(dict.fromkeys(self.finder.files_at(place)))
                self.listed_files.add(place)

    def _from_groups(self, column: str, groups: Groups) -> None:
        names = NameMatcher(groups)
        written = {getattr(row, column) for row in self.rows}
        respelled: dict[str, str] = {}
        for row in self.rows:
            text = getattr(row, column)
            fits = names.fits(text)
            # "7" beside "007" is another patient: a name that some row spells exactly is that row's.
            name = fits[0] if len(fits) == 1 and (fits[0] == text or fits[0] not in written) else None
            draft = self.drafts[name if name and column == "patient" else row.patient]
            draft.rows.append(row)
            if name is None or not groups[name]:
                draft.problems.append(self._not_found(row, column, fits, bool(groups)))
                continue
            if len(draft.rows) == 1 or column != "patient":  # A patient's further rows name the same files.
                draft.paths.update(dict.fromkeys(groups[name]))
            if without_suffix(name) != without_suffix(text):
                respelled[text] = name
        if respelled:
            pairs = listed(f'"{text}" as "{name}"' for text, name in respelled.items())
            self.warnings.append(f"{self.table.path}: ids were read as the one name on disk that fits: {pairs}.")

    def _not_found(self, row: Row, column: str, fits: list[str], any_groups: bool) -> str:
        text, where = getattr(row, column), self.table.at(row)
        if len(fits) > 1:
            return (
                f'{where}: "{text}" could be any of {listed(fits)} in {self.root.path}. '
                "Format the column as text, and write the id in full."
            )
        advice = "Add them" if any_groups else "Group them in folders or with an --id-pattern that fits"
        owner = "" if column == "patient" else f' of patient "{row.patient}"'
        return f'{where}: {column} "{text}"{owner} has no {self.what} in {self.root.path}. {advice}, or remove the row.'

    def _rowless(self, groups: Groups) -> Groups:
        """The groups that no row names. Files that go unused are warned of."""
        used = {os.path.abspath(path) for draft in self.drafts.values() for path in draft.paths}  # noqa: PTH100
        spare = {path for path in self.root.all_files if os.path.abspath(path) not in used}  # noqa: PTH100
        rowless = {name: paths for name, paths in groups.items() if paths and spare.issuperset(paths)}
        spare.difference_update(*rowless.values())
        no_row = f"{self.root.path}: no row of {self.table.path.name}"
        if rowless and self.need_labels:
            advice = "" if used else " If their names hold the patients' ids, give --id-pattern."
            self.warnings.append(f"{no_row} names {listed(rowless)}, so they are left out.{advice}")
        if spare:
            self.warnings.append(f"{no_row} covers {listed(sorted(spare))}, so they are left out.")
        return rowless

    def _warn_of_pooled_sides(self) -> None:
        if not self.need_labels or any(row.split or row.fold for row in self.rows):
            return
        folders = {path.parent for draft in self.drafts.values() for path in draft.paths}
        below = [folder.relative_to(self.root.path) for folder in folders if folder.is_relative_to(self.root.path)]
        names = {name for folder in below for name in folder.parts if name not in self.drafts}
        sides = sorted(name for name in names if class_key(name) in SIDES)
        if len(sides) > 1:
            self.warnings.append(
                f"{self.root.path}: the folders {listed(sides)} were pooled, and the patients are split anew. "
                f'To keep them as the split, give {self.table.path.name} a column "split" with those names.'
            )
