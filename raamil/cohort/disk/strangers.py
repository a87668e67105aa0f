"""Files that raamil does not read: those known to be no specimen, and the strangers, which may be one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort
from raamil.sources.kinds import suffixes
from raamil.tables.spreadsheets import FOREIGN_SUFFIXES, SUFFIXES

_DOCUMENTS = ".pdf .doc .docx .odt .rtf .ppt .pptx .odp .pages .key .msg .eml .svg .eps .ai .lnk .url .mp4 .avi .mov"
_SIDECARS = (
    ".xml .json .geojson .ndpa .ndpis .qpdata .qpproj .roi .annotations .sis .ini .opt .ets .icc .icm .xmp .db "
    ".sqlite .log .md5 .sha256 .parcel .bak .tmp .pyc .exe .dll"
)
_ARRAYS = ".pkl .pickle .joblib .mat .safetensors .parquet .feather .h5ad .ckpt .onnx"
_ARCHIVES = {".zip", ".gz", ".tgz", ".tar", ".7z", ".rar", ".bz2", ".xz", ".zst"}
_NO_PICTURES = {*f"{_DOCUMENTS} {_SIDECARS} {_ARRAYS}".split(), *SUFFIXES, *FOREIGN_SUFFIXES, *suffixes(pixels=False)}
_NO_FEATURES = _NO_PICTURES.difference(_ARRAYS.split()) | suffixes(pixels=True)
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
_CONTROL_BYTES = bytes([*range(9), *range(14, 26)])


def is_stranger(file: Path, *, among_features: bool) -> bool:
    """For a file that is not read. Text, under any name, is a note."""
    if file.suffix.lower() in (_NO_FEATURES if among_features else _NO_PICTURES) or file.name.upper() == "DICOMDIR":
        return False
    start = first_bytes(file)
    return start.translate(None, _CONTROL_BYTES) != start and not start.startswith(_BYTE_ORDER_MARKS)


def first_bytes(file: Path, count: int = 512) -> bytes:
    try:
        if not file.is_file():  # Reading a pipe would wait for ever.
            return b""
        with file.open("rb") as opened:
            return opened.read(count)
    except OSError:
        return b"\0"


def stranger_finding(cause: str, files: Sequence[Path], *, among_features: bool) -> Finding:
    wanted = "Save features as .h5, .pt, .npy or .npz" if among_features else "Convert a slide to OME-TIFF with QuPath"
    fix = f"{wanted}, unpack an archive, and move anything else out of the cohort's folder."
    return Finding("unknown format", cause, fix, paths=files)


def with_strangers(cohort: Cohort, strangers: Sequence[Path], *, among_features: bool) -> Cohort:
    """One in a patient's own folder, or named after them, is an error: their bag may lack a slide."""
    if not strangers:
        return cohort
    owners: dict[Path, set[str]] = defaultdict(set)
    for patient in cohort.patients:
        for folder in {folder for path in patient.paths for folder in path.parents}:
            owners[folder].add(patient.id)
    ids = {patient.id for patient in cohort.patients}
    owned, others = defaultdict(list), []
    for file in strangers:
        nearest = next((owners[folder] for folder in file.parents if folder in owners), set())
        nearest = ids.intersection(file.name[: mark.start()] for mark in re.finditer(r"[-_. ]", file.name)) or nearest
        # An archive is mostly what the folder was unpacked from, and a table that lists files leaves none to doubt.
        if len(nearest) == 1 and file.suffix.lower() not in _ARCHIVES and not cohort.listed_files:
            owned[next(iter(nearest))].append(file)
        else:
            others.append(file)
    patients = []
    for patient in cohort.patients:
        if patient.id in owned:
            cause = f'Patient "{patient.id}" has files that may be specimens, in a format that raamil does not know'
            problem = stranger_finding(cause, owned[patient.id], among_features=among_features)
            patient = replace(patient, problems=(*patient.problems, problem))
        patients.append(patient)
    cohort = replace(cohort, patients=tuple(patients))
    cause = "Not read, since raamil does not know their format"
    return cohort.noting(stranger_finding(cause, others, among_features=among_features)) if others else cohort
