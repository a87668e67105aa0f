"""The rows of the files that a reader gave to nobody."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from os.path import abspath
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import stem_of
from raamil.cohort.listing import File, Listing
from raamil.cohort.manifest import Manifest, Row, Why

_ARCHIVES = {".zip", ".gz", ".tgz", ".tar", ".7z", ".rar", ".bz2", ".xz", ".zst"}


def with_spare_files(manifest: Manifest, listing: Listing, as_patients: bool) -> Manifest:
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
        Finding(Kind.NO_SPECIMEN, "Left out as raamil's own heatmaps", paths=_aside(listing, Why.OUTPUT)),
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
    strangers = _aside(listing, Why.UNKNOWN_FORMAT)
    if not strangers:
        return manifest
    convert = "Save features as .h5, .pt, .npy or .npz" if listing.features else "Convert a slide to OME-TIFF in QuPath"
    fix = f"{convert}, unpack an archive, and move anything else out of the cohort's folder."
    if not listing.files:
        error = Finding(Kind.UNUSABLE, f"{listing.root} holds only files of unknown formats", fix, paths=strangers)
        return replace(manifest, errors=[error])
    owners = defaultdict(set)
    for patient, bag in manifest.bags.items():
        for folder in {folder for row in bag for folder in row.path.parents}:
            owners[folder].add(patient)
    # A table that lists files leaves none to doubt, and an archive is mostly what the folder was unpacked from.
    are_listed = any(row.named for row in manifest.rows)
    errors, others = [], []
    for file in strangers:
        starts = {file.name[: mark.start()] for mark in re.finditer(r"[-_. ]", file.name)}
        neighbours = next((owners[folder] for folder in file.parents if folder in owners), set())
        patients = starts & manifest.bags.keys() or neighbours
        if len(patients) != 1 or are_listed or file.suffix.lower() in _ARCHIVES:
            others.append(file)
            continue
        (patient,) = patients
        cause = f'Patient "{patient}" has a file that may be a specimen, in a format that raamil does not know'
        errors.append(Finding(Kind.LAYOUT, cause, fix, paths=[file], owner=patient))
    note = Finding(Kind.NOTE, "Not read, since raamil does not know their format", fix, paths=others)
    return manifest.noting(*([note] if others else []), errors=errors)


def _aside(listing: Listing, why: Why) -> list[Path]:
    return sorted(path for path in listing.aside if listing.aside[path] is why)
