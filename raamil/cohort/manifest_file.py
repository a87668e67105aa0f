"""The manifest as a spreadsheet. It is read literally."""

import codecs
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import loosely, stem_of
from raamil.cohort.label_table import read_table
from raamil.cohort.manifest import Manifest, Row, Why
from raamil.cohort.patients import DEVELOPMENT, FOLDS, HOLDOUT, side_named
from raamil.errors import InputError, listed
from raamil.sources.feature_file import FeatureFile
from raamil.tables.spreadsheets import csv_bytes
from raamil.tables.values import class_key, plain

HEADER = ("path", "patient_id", "person_id", "label", "split", "fold", "use", "why")
_KEYS = [plain(header) for header in HEADER]
_USED = {**dict.fromkeys(["yes", "y", "true", "1", ""], True), **dict.fromkeys(["no", "n", "false", "0"], False)}
_FOLDS = {str(fold): fold for fold in range(FOLDS)}
_FRAGILE = re.compile(r"0\d+|\d{12,}|\d+([-/.,:eE]\d+)+")
"""What a spreadsheet saves as another text, since it takes it for a number or a date."""
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")


def manifest_csv(manifest: Manifest, home: Path | None = None) -> bytes:
    """For a file in the folder ``home``. Paths outside of that are absolute."""
    others = list(dict.fromkeys(header for row in manifest.rows for header in row.columns))
    header = [*HEADER, *(f"{name} (table)" if plain(name) in _KEYS else name for name in others)]
    lines = []
    for row in manifest.rows:
        path = Path(os.path.normpath(row.path.absolute()))
        place = path.relative_to(home) if home and path.is_relative_to(home) else path
        patient = row.patient_id if row.patient_id in _names_in(place) and row.patient_id.isdigit() else None
        label = "" if manifest.outcome.read_from else row.label  # Its columns say it.
        texts = [patient or _kept_as_text(row.patient_id), _kept_as_text(row.person_id), _kept_as_text(label)]
        cells = [str(place), *texts, row.split, row.fold, "no" if row.why else "yes", row.why]
        lines.append([*cells, *(row.columns.get(name, "") for name in others)])
    content = csv_bytes(header, lines)
    return content if content.isascii() else codecs.BOM_UTF8 + content  # Excel needs the mark to see UTF-8.


def read_manifest(path: Path, encoding: str | None = None) -> Manifest:
    table = read_table(path, encoding, lambda headers: {"path", "patientid"} <= set(map(plain, headers)))
    if table is None:
        raise InputError(
            f"{path} is no manifest: no row names the columns path and patient_id. Write one with raamil check "
            "--out. For a table of diagnoses, give --labels."
        )
    if twice := [key for key in _KEYS if [plain(header) for header in table.headers].count(key) > 1]:
        raise InputError(f'{path} has the column "{twice[0]}" twice. Delete or rename one.')
    rows, errors = [], list(table.errors)
    for number, cells in table.rows:
        where = f"{path}, row {number}"
        try:
            rows.append(_row(path.parent, where, dict(zip(table.headers, cells, strict=True))))
        except _BadCell as error:
            errors.append(Finding(Kind.UNUSABLE, f"{where}: {error.args[0]}", error.args[1]))
    by = f"the manifest {path.name}"
    return Manifest(rows, errors, table.warnings, path, literal=True, patients_by=by, labels_by=by)


def lists_features(path: Path, encoding: str | None) -> bool:
    """Whether a manifest's files are features, and not pictures."""
    kinds = {FeatureFile.claims(row.path) for row in read_manifest(path, encoding).rows if not row.why}
    if len(kinds) > 1:
        raise InputError(f"{path} lists both feature files and pictures. Write no in the column use for one kind.")
    return kinds == {True}


class _BadCell(Exception):
    """Its arguments are the cause and the fix."""


def _row(home: Path, where: str, cells: Mapping[str, str]) -> Row:
    stated = dict.fromkeys(_KEYS, "") | {plain(header): _as_typed(text) for header, text in cells.items()}
    path = _found(home, stated["path"])
    use = class_key(stated["use"])
    if use not in _USED:
        raise _BadCell(f'use is "{stated["use"]}"', "Write yes or no.")
    patient = stated["patientid"]
    if not _USED[use]:
        return Row(path, patient, stated["label"], why=stated["why"] or Why.BY_HAND)
    if not (patient and stated["path"]):
        raise _BadCell("the path or the patient_id is blank", "Fill it in, or write no in the column use.")
    if _ROUNDED.fullmatch(patient):
        raise _BadCell(f'a spreadsheet has rounded a long id to "{patient}"', "Type it again, after an apostrophe.")
    split = stated["split"] and side_named(stated["split"])
    if split not in ("", DEVELOPMENT, HOLDOUT):
        raise _BadCell(f'the split is "{stated["split"]}"', f"Write {DEVELOPMENT} or {HOLDOUT}, or leave it blank.")
    fold = class_key(stated["fold"])
    if fold and fold not in _FOLDS:
        raise _BadCell(f'the fold is "{fold}"', f"Write one of {listed(_FOLDS)}. Leave it blank in the hold-out.")
    if patient.isdigit():  # A spreadsheet drops leading zeros, and the path still has them.
        patient = next((name for name in _names_in(path) if name.isdigit() and loosely(name) == patient), patient)
    columns = {header: text for header, text in cells.items() if header and plain(header) not in _KEYS}
    row = Row(path, patient, stated["label"], stated["personid"], split or "", _FOLDS.get(fold), columns=columns)
    return replace(row, named=bool(use), where=where)


def _names_in(path: Path) -> list[str]:
    return [*path.parent.parts, stem_of(path)]


def _kept_as_text(text: str) -> str:
    return f"'{text}" if _FRAGILE.fullmatch(text) else text


def _as_typed(text: str) -> str:
    return text[1:] if text.startswith("'") and _FRAGILE.fullmatch(text[1:]) else text


def _found(home: Path, written: str) -> Path:
    """Tables are read with composed accents, and macOS stores them apart. Windows writes backslashes."""
    if os.path.lexists(home / written):
        return home / written
    path = home
    for name in Path(written.replace("\\", "/")).parts:
        path /= name if os.path.lexists(path / name) else unicodedata.normalize("NFD", name)
    return path
