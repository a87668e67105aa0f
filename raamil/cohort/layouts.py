"""From a cohort's folders to its manifest. Each layout's reader is tried in turn, and they are not scored."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.folder_readers import Ids, from_class_folders, named_after, unlabelled
from raamil.cohort.ids import IdPattern, name_of
from raamil.cohort.labels import with_labels
from raamil.cohort.listing import File, Listing, image_root
from raamil.cohort.manifest import Manifest, Row
from raamil.cohort.manifest_file import read_manifest
from raamil.cohort.patients import Reading
from raamil.cohort.spare_files import with_spare_files
from raamil.cohort.table_readers import from_table
from raamil.cohort.table_search import find_table, tables_in, unused_tables
from raamil.errors import InputError, listed

FOLDER = "folder"
"""The column that says which of several folders a file is from."""


def list_cohort(reading: Reading, classes: Sequence[str] | None = None, *, one_patient: bool = False) -> Manifest:
    """``classes`` are those of a model that is to predict for these patients, who then need no diagnosis."""
    if reading.manifest:
        manifest = read_manifest(reading.manifest, reading.encoding)
    else:
        parts = [_of_folder(replace(reading, data=folder), classes, one_patient) for folder in reading.folders]
        manifest = _pooled(reading, parts) if reading.further_folders else parts[0]
    return with_labels(manifest, reading.keeping(classes or ()), need_labels=classes is None)


def list_files(reading: Reading) -> Listing:
    return Listing.of(reading.data if reading.features else image_root(reading.data), reading.features)


def _of_folder(reading: Reading, classes: Sequence[str] | None, one_patient: bool) -> Manifest:
    if classes is not None and reading.data.is_file():
        return Manifest([Row(reading.data, reading.data.stem)])
    listing = list_files(reading)
    if not listing.files and listing.saw_features and not reading.features:
        raise InputError(f"{reading.data} holds feature files and no images. Give it as --features.")
    try:
        manifest = _read(reading, listing, classes, one_patient)
    except InputError as error:
        manifest = Manifest(errors=[Finding(Kind.LAYOUT, str(error))])
    return with_spare_files(manifest, listing, as_patients=classes is not None)


def _read(reading: Reading, listing: Listing, classes: Sequence[str] | None, one_patient: bool) -> Manifest:
    name = name_of(reading.data.resolve())
    if one_patient:
        return unlabelled(listing, {}, name, one_patient)
    table = find_table(reading, need_labels=classes is None)
    ids, unmatched = _by_pattern(reading, listing, has_table=table is not None)
    by_folders = Manifest()
    if not (table and table.names_patients) and (classes is None or named_after(listing, classes)):
        by_folders = from_class_folders(listing, ids).noting(errors=unmatched)
    if by_folders.rows:
        return by_folders.noting(*_numbered_classes(by_folders, classes), errors=_doubts(reading, by_folders, classes))
    if table:
        files = [File(file.path, (ids[file.path],)) for file in listing.files if ids.get(file.path)] or listing.files
        by_table = from_table(reading, table, listing, files, need_labels=classes is None)
        if by_table.rows or classes is None or reading.labels or table.path.stem.lower() == "labels":
            by_pattern = files is not listing.files and not any(row.named for row in by_table.rows)
            return by_table.noting(errors=unmatched if by_pattern else ())
    if classes is not None:
        return unlabelled(listing, ids, name, one_patient).noting(errors=unmatched)
    raise InputError(_no_layout(reading, listing, unmatched))


def _by_pattern(reading: Reading, listing: Listing, has_table: bool) -> tuple[Ids, list[Finding]]:
    """The id in each file's name, or else in a folder's above it; and the error, if some have none."""
    pattern = IdPattern.of(reading)
    if pattern is None:
        return {}, []
    ids: Ids = {}
    for file in listing.files:
        folders = [name_of(Path(part)) for part in file.path.parent.relative_to(listing.root).parts]
        name = name_of(file.path)
        ids[file.path] = pattern.id_in(name, Path(name).stem, *folders, "/".join([*folders, name]))
    is_inherited = "id_pattern" in reading.inherited
    if is_inherited and not any(ids.values()) and (has_table or sum(not file.folders for file in listing.files) < 2):
        return {}, []  # A study's pattern is not needed where a table or folders tell the patients apart.
    unmatched = [file.path.name for file in listing.files if not ids[file.path]]
    cause = f"{listing.root}: {pattern.flag} finds no patient in these files"
    fix = "Give a pattern that fits them, or --id-pattern '' for none, or move them away."
    return ids, [Finding(Kind.LAYOUT, cause, fix, paths=unmatched)] if unmatched else []


def _numbered_classes(manifest: Manifest, classes: Sequence[str] | None) -> Iterator[Finding]:
    labels = sorted({row.label for row in manifest.rows})
    if classes is not None and any(map(str.isdigit, labels)):
        fix = "If they are patients, list them in a table with the column patient_id, and give it as --labels."
        yield Finding(Kind.NOTE, f"The folders {listed(labels)} were read as classes", fix)


def _doubts(reading: Reading, by_folders: Manifest, classes: Sequence[str] | None) -> Iterator[Finding]:
    if classes is None:
        yield from unused_tables(reading, by_folders)
    if reading.label_column and "label_column" not in reading.inherited:
        cause = f'{reading.data} has no table with the patients and the column "{reading.label_column}"'
        yield Finding(Kind.LAYOUT, cause, "Give it with --labels, or leave --label-column out.")


def _no_layout(reading: Reading, listing: Listing, unmatched: Sequence[Finding]) -> str:
    lines = [f"{reading.data} has no label table and no <label>/<patient>/ folders."]
    lines += [error.statement for error in unmatched]
    for path in tables_in(reading.data)[:3]:
        try:
            find_table(replace(reading, labels=path), need_labels=True)
        except InputError as error:
            lines += [] if path.suffix.lower() == ".txt" else [str(error)]  # That one is likely a README.
    if len({file.folders for file in listing.files if len(file.folders) == 1}) > 1:
        lines.append("If the folders are classes, give --id-pattern to find the patient in each file's name.")
    return " ".join([*lines, "Add labels.csv with the columns patient_id and label, or give --labels."])


def _pooled(reading: Reading, parts: Sequence[Manifest]) -> Manifest:
    """Several folders as one cohort. Under ``--labels``, a row may have its files in any of them."""
    names = [name_of(Path(os.path.abspath(folder))) for folder in reading.folders]  # noqa: PTH100
    if len(set(names)) < len(names):
        names = [str(folder) for folder in reading.folders]
    rows, homes = [], defaultdict(list)
    for name, part in zip(names, parts, strict=True):
        rows += [replace(row, columns={**row.columns, FOLDER: name}) for row in part.rows]
        for patient in part.bags:
            homes[patient].append(name)
    errors = [
        error
        for part in parts
        for error in part.errors
        if not (reading.labels and part.bags and error.owner in homes and error.owner not in part.bags)
    ]
    if shared := [patient for patient, folders in homes.items() if len(folders) > 1]:
        cause = f"The folders {listed(homes[shared[0]])} have patients with the same id"
        fix = "If they are different people, give them different ids. If they are the same, put their files together."
        errors.append(Finding(Kind.LAYOUT, cause, fix, shared))
    warnings = [warning for part in parts for warning in part.warnings]
    return replace(parts[0], rows=rows, errors=errors, warnings=warnings)
