"""Joining a label table's rows to the files on disk."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from raamil.cohort.disk.names import Groups, IdPattern, Level, NameMatcher, best_level, loosely
from raamil.cohort.disk.paths import PathFinder
from raamil.cohort.disk.tree import Folder, Scanner, stands_alone, without_suffix
from raamil.cohort.findings import Finding
from raamil.cohort.label_table import LabelTable, Row
from raamil.cohort.patients import Cohort, Patient, Reading
from raamil.cohort.spellings import missing_labels
from raamil.cohort.table_fit import fitted
from raamil.cohort.table_rows import Draft, patient_of
from raamil.errors import InputError, listed

MAX_MISSING_PATHS = 20_000
"""Each is sought in a score of places, so the search ends here."""

_TOTALS = {"total", "totals", "grand total", "sum", "count"}
_PROBED_ROWS = 2000
"""How many rows are tried, to tell whether a column holds paths."""


def join(reading: Reading, table: LabelTable, scanner: Scanner, root: Folder, *, need_labels: bool) -> Cohort:
    """The table's patients. Without ``need_labels``, folders and slides that it leaves out are patients too."""
    table = fitted(reading, table, root, need_labels=need_labels)
    return _Join(reading, table, scanner, root, need_labels).cohort()


class _Join:
    def __init__(self, reading: Reading, table: LabelTable, scanner: Scanner, root: Folder, need_labels: bool) -> None:
        self.table, self.root, self.need_labels = table, root, need_labels
        self.what = "feature files" if reading.features else "images"
        self.faults = list(table.faults)
        self.caveats = list(table.caveats)
        self.drafts: dict[str, Draft] = defaultdict(Draft)
        self.listed_files: set[Path] = set()
        self.pattern = IdPattern.of(reading)
        self.by_pattern: Groups | None
        self.by_pattern, self.unmatched = self.pattern.groups(root) if self.pattern else (None, [])
        self.missing = missing_labels((row.label for row in table.rows), reading.keep_labels or ())
        self.rows = self._usable_rows()
        bases = [reading.data, root.path, table.path.parent]
        self.finder = PathFinder(scanner, root, bases, {row.patient for row in self.rows})
        self.suffixes = scanner.suffixes

    def cohort(self) -> Cohort:
        groups = self._find_files()
        rowless = self._rowless(groups)
        patients = [
            patient_of(self.table, name, draft, self.missing, need_labels=self.need_labels)
            for name, draft in self.drafts.items()
        ]
        if not self.need_labels:
            patients += [Patient(name, paths=tuple(rowless[name])) for name in rowless if name not in self.drafts]
        cohort = Cohort(tuple(patients), table=self.table.path, listed_files=frozenset(self.listed_files))
        by = {role: f'the column "{header}" of {self.table.path.name}' for role, header in self.table.headers.items()}
        patients_by = by["patient"] + (", with --id-pattern" if self.pattern else "")
        cohort = replace(cohort, patients_by=patients_by, labels_by=by.get("label", ""))
        return cohort.noting(*self.caveats, faults=[*self.faults, *self.unmatched])

    def _take_patients_from_ids(self) -> None:
        """Where files are found by the table and not by their own names, the pattern is for the table's ids."""
        if self.pattern is None:
            return
        patients = {text: self.pattern.id_in(text) for text in {row.patient for row in self.rows}}
        joins_rows = len(set(patients.values())) < len(patients)
        if all(patients.values()) and (joins_rows or not self.by_pattern):
            self.rows = [
                replace(row, patient=patients[row.patient] or "", slide=row.slide or row.patient) for row in self.rows
            ]
            self.by_pattern, self.unmatched = None, []

    def _usable_rows(self) -> list[Row]:
        rows = []
        for row in self.table.rows:
            if row.patient:
                rows.append(row)
            elif row.label or row.slide or row.path:
                cause = f"{self.table.at(row)}: the patient id is blank"
                self.faults.append(Finding("blank id", cause, "Fill it in, or remove the row."))
        if rows and rows[-1].patient.casefold().strip(":") in _TOTALS:
            last = rows[-1].patient
            if not (last in (self.by_pattern or {}) or best_level(self.root, [last]).fit):
                cause = f"{self.table.at(rows.pop())} was taken for a row of totals, and passed over"
                self.caveats.append(Finding("totals", cause))
        if not rows and not self.faults:
            cause = f"{self.table.path} has no row with a patient id"
            self.faults.append(Finding("no rows", cause, "Add a row for each patient."))
        return rows

    def _find_files(self) -> Groups:
        """Find each row's files through its path, else its slide, else its patient; give the groups on disk."""
        has_paths = self._has_paths()
        if has_paths or not self.by_pattern:
            self._take_patients_from_ids()
        patients, slides = self._level("patient"), self._level("slide")
        if not patients.fit and not slides.fit and any(row.image for row in self.rows):
            self.rows = [replace(row, slide=row.image) for row in self.rows]
            slides = self._level("slide")
        if has_paths:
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
            cause = f"{self.table.path}: the names in {self.root.path} fit both the patient and the slide column"
            self.faults.append(Finding("ids fit twice", cause, "Remove the column that they do not stand for."))
        reaches_more = slides.fit > patients.fit and (slides.depth <= patients.depth or not patients.fit)
        lie_in_patient_folders = slides.depth > patients.depth and slides.fit >= patients.fit and slides.names_slides
        column, level = ("slide", slides) if reaches_more or lie_in_patient_folders else ("patient", patients)
        if not level.fit and any(row.slide for row in self.rows) and level.groups:
            column = "slide"
        self._from_groups(column, level.groups)
        if scattered := level.scattered():
            cause = f"{self.root.path}: these were each found in several folders, and pooled"
            self.caveats.append(Finding("folders pooled", cause, patients=scattered))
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
                cause = f'{self.table.at(row)}: "{row.path}" of patient "{row.patient}" is not in {self.root.path}'
                draft.problems.append(Finding("missing path", cause, "Correct it, or remove the row."))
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
            cause = f"{self.table.path}: ids were read as the one name on disk that fits: {pairs}"
            self.caveats.append(Finding("ids respelled", cause))

    def _not_found(self, row: Row, column: str, fits: list[str], any_groups: bool) -> Finding:
        text, where = getattr(row, column), self.table.at(row)
        if len(fits) > 1:
            cause = f'{where}: "{text}" could be any of {listed(fits)} in {self.root.path}'
            return Finding("unclear id", cause, "Format the column as text, and write the id in full.")
        advice = "Add them" if any_groups else "Group them in folders or with an --id-pattern that fits"
        owner = "" if column == "patient" else f' of patient "{row.patient}"'
        cause = f'{where}: {column} "{text}"{owner} has no {self.what} in {self.root.path}'
        return Finding("no files", cause, f"{advice}, or remove the row.")

    def _rowless(self, groups: Groups) -> Groups:
        """The groups that no row names. Files that go unused are warned of."""
        used = {os.path.abspath(path) for draft in self.drafts.values() for path in draft.paths}  # noqa: PTH100
        spare = {path for path in self.root.all_files if os.path.abspath(path) not in used}  # noqa: PTH100
        rowless = {name: paths for name, paths in groups.items() if paths and spare.issuperset(paths)}
        spare.difference_update(*rowless.values())
        no_row = f"{self.root.path}: left out, since no row of {self.table.path.name}"
        if rowless and self.need_labels:
            fix = "" if used else "If their names hold the patients' ids, give --id-pattern."
            self.caveats.append(Finding("no row", f"{no_row} names them", fix, list(rowless)))
        if spare:
            self.caveats.append(Finding("left out", f"{no_row} covers them", paths=sorted(spare)))
        return rowless
