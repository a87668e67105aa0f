"""From a cohort's folders to its manifest. Each layout's reader is tried in turn, and they are not scored."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from os.path import abspath
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.folder_readers import Ids, from_class_folders, named_after, unlabelled
from raamil.cohort.ids import IdPattern, name_of, stem_of
from raamil.cohort.label_table import read_label_table
from raamil.cohort.labels import with_labels
from raamil.cohort.listing import File, Listing, image_root
from raamil.cohort.manifest import Manifest, Row, Why
from raamil.cohort.manifest_file import read_manifest
from raamil.cohort.outcome_columns import with_outcomes
from raamil.cohort.patients import Reading
from raamil.cohort.table_readers import from_table
from raamil.cohort.table_search import find_table, tables_in, unused_tables
from raamil.errors import InputError, listed

FOLDER = "folder"
"""The column that says which of several folders a file is from."""
_ARCHIVES = {".zip", ".gz", ".tgz", ".tar", ".7z", ".rar", ".bz2", ".xz", ".zst"}


def list_cohort(reading: Reading, classes: Sequence[str] | None = None, *, one_patient: bool = False) -> Manifest:
    """``classes`` are those of a model that is to predict for these patients, who then need no diagnosis."""
    columns = reading.outcome.read_from
    if columns:
        inherited = ["label_column"] * (reading.outcome.kind in reading.inherited)
        reading = replace(reading, label_column=columns[0], inherited=(*reading.inherited, *inherited))
    if reading.manifest:
        manifest = read_manifest(reading.manifest, reading.encoding)
    else:
        parts = [_of_folder(replace(reading, data=folder), classes, one_patient) for folder in reading.folders]
        manifest = _pooled(reading, parts) if reading.further_folders else parts[0]
    return (with_outcomes if columns else with_labels)(
        manifest, reading.keeping(classes or ()), need_labels=classes is None
    )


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
    return _with_spare_files(manifest, listing, as_patients=classes is not None)


def _read(reading: Reading, listing: Listing, classes: Sequence[str] | None, one_patient: bool) -> Manifest:
    name = name_of(reading.data.resolve())
    if one_patient:
        return unlabelled(listing, {}, name, one_patient)
    table = find_table(reading, need_labels=classes is None)
    ids, unmatched = _by_pattern(reading, listing, has_table=table is not None)
    if not (table and table.names_patients) and (classes is None or named_after(listing, classes)):
        by_folders = from_class_folders(listing, ids).noting(errors=unmatched)
        if by_folders.rows:
            return _with_doubts(reading, by_folders, predicting=classes is not None)
    if table:
        files = [File(file.path, (ids[file.path],)) for file in listing.files if ids.get(file.path)] or listing.files
        by_table = from_table(reading, table, listing, files)
        if by_table.rows or classes is None or reading.labels or table.path.stem.lower() == "labels":
            by_pattern = files is not listing.files and not any(row.named for row in by_table.rows)
            return by_table.noting(errors=unmatched if by_pattern else ())
    if classes is not None:
        return unlabelled(listing, ids, name, one_patient).noting(errors=unmatched)
    raise InputError(_no_layout(reading, unmatched))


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


def _with_doubts(reading: Reading, by_folders: Manifest, predicting: bool) -> Manifest:
    errors = [] if predicting else list(unused_tables(reading, by_folders))
    if reading.label_column and "label_column" not in reading.inherited:
        cause = f'{reading.data} has no table with the patients and the column "{reading.label_column}"'
        errors.append(Finding(Kind.LAYOUT, cause, "Give that table with --labels."))
    labels = sorted({row.label for row in by_folders.rows})
    fix = "If they are patients, list them in a table with the column patient_id, and give it as --labels."
    note = Finding(Kind.NOTE, f"The folders {listed(labels)} were read as classes", fix)
    return by_folders.noting(note if predicting and any(map(str.isdigit, labels)) else None, errors=errors)


def _no_layout(reading: Reading, unmatched: Sequence[Finding]) -> str:
    lines = [f"{reading.data} has no label table and no <label>/<patient>/ folders."]
    lines += [error.statement for error in unmatched]
    for path in [path for path in tables_in(reading.data) if path.suffix.lower() != ".txt"][:3]:
        try:
            read_label_table(path, reading)
        except InputError as error:
            lines.append(str(error))
    fix = "Add labels.csv with the columns patient_id and label, or give --labels."
    return " ".join([*lines, fix, "If the patient is in each file's name, give --id-pattern."])


def _pooled(reading: Reading, parts: Sequence[Manifest]) -> Manifest:
    """Several folders as one cohort. Under ``--labels``, a row may have its files in any of them."""
    names = [name_of(Path(abspath(folder))) for folder in reading.folders]  # noqa: PTH100
    if len(set(names)) < len(names):
        names = [str(folder) for folder in reading.folders]
    rows, homes = [], defaultdict(list)
    for name, part in zip(names, parts, strict=True):
        for row in part.rows:
            columns = {f"{FOLDER} (table)" if key == FOLDER else key: text for key, text in row.columns.items()}
            rows.append(replace(row, columns=columns | {FOLDER: name}))
        for patient in part.bags:
            homes[patient].append(name)
    errors = []
    for part in parts:
        elsewhere = homes.keys() - part.bags.keys() if reading.labels and part.bags else set()
        errors += [error for error in part.errors if error.owner not in elsewhere]
    if shared := [patient for patient, folders in homes.items() if len(folders) > 1]:
        cause = f"The folders {listed(homes[shared[0]])} have patients with the same id"
        fix = "If they are different people, give them different ids. If they are the same, put their files together."
        errors.append(Finding(Kind.LAYOUT, cause, fix, shared))
    warnings = [warning for part in parts for warning in part.warnings]
    return replace(parts[0], rows=rows, errors=errors, warnings=warnings)


def _with_spare_files(manifest: Manifest, listing: Listing, as_patients: bool) -> Manifest:
    """With ``as_patients``, a folder or slide that the table lacks is a patient with no diagnosis."""
    known = {abspath(row.path) for row in manifest.rows}  # noqa: PTH100
    spare = [file for file in listing.files if abspath(file.path) not in known]  # noqa: PTH100
    units = _unnamed_units(manifest, listing, spare) if manifest.table and known else {}
    rows = list(manifest.rows)
    for file in spare:
        if as_patients and file in units:
            rows.append(Row(file.path, units[file]))
        else:  # Where the layout is not understood, the user has only the ids and the labels to fill in.
            rows.append(Row(file.path, why=Why.NO_PATIENT if known else ""))
    rows += [Row(path, why=why) for path, why in listing.aside.items() if abspath(path) not in known]  # noqa: PTH100
    rowless = [] if as_patients else sorted(set(units.values()))
    loose = [file.path for file in spare if known and file not in units]
    warnings = [
        Finding(Kind.NO_ROW, f"{listing.root}: left out, since no row of the table names them", patients=rowless),
        Finding(Kind.NO_PATIENT, "Left out, since they are no patient's", paths=loose),
        Finding(Kind.NO_SPECIMEN, "Left out as raamil's own heatmaps", paths=listing.left_out(Why.OUTPUT)),
    ]
    manifest = replace(manifest, rows=rows).noting(*(each for each in warnings if each.patients or each.paths))
    return _with_unknown_formats(manifest, listing)


def _unnamed_units(manifest: Manifest, listing: Listing, spare: Sequence[File]) -> dict[File, str]:
    """For each spare file that has one, the topmost folder that holds no patient's file, or the slide's own name."""
    used = {row.path for row in manifest.rows}
    taken = {file.folders[:end] for file in listing.files if file.path in used for end in range(len(file.folders) + 1)}
    patients_depth = max((len(folders) for folders in taken if folders and folders[-1] in manifest.bags), default=1)
    units = {}
    for file in spare:
        ends = range(patients_depth, len(file.folders) + 1)
        free = [file.folders[end - 1] for end in ends if file.folders[:end] not in taken]
        if manifest.bags.keys().isdisjoint(file.folders) and (free or file.stands_alone):
            units[file] = free[0] if free else stem_of(file.path)
    return {file: unit for file, unit in units.items() if unit not in manifest.bags}


def _with_unknown_formats(manifest: Manifest, listing: Listing) -> Manifest:
    """Such a file in a patient's folder, or named after them, is an error: it may be their slide."""
    strangers = listing.left_out(Why.UNKNOWN_FORMAT)
    convert = "Save features as .h5, .pt, .npy or .npz" if listing.features else "Convert a slide to OME-TIFF in QuPath"
    fix = f"{convert}, unpack an archive, and move anything else out of the cohort's folder."
    note = Finding(Kind.NOTE, "Not read, since raamil does not know their format", fix, paths=strangers)
    if strangers and not listing.files:
        return replace(manifest, errors=[note])
    neighbours = defaultdict(set)
    for row in manifest.rows if strangers else ():
        for folder in row.path.parents if row.patient_id else ():
            neighbours[folder].add(row.patient_id)
    errors = []
    # A table that lists files leaves none to doubt, and an archive is mostly what the folder was unpacked from.
    for file in () if any(row.named for row in manifest.rows) else strangers:
        starts = {file.name[: mark.start()] for mark in re.finditer(r"[-_. ]", file.name)}
        patients = starts & manifest.bags.keys() or next(filter(None, map(neighbours.get, file.parents)), set())
        for patient in patients if len(patients) == 1 and file.suffix.lower() not in _ARCHIVES else ():
            cause = f'Patient "{patient}" has a file that may be a specimen, in a format that raamil does not know'
            errors.append(Finding(Kind.LAYOUT, cause, fix, paths=[file], owner=patient))
    return manifest.noting(note if len(strangers) > len(errors) else None, errors=errors)
