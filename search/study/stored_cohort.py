"""A stored study's patients, with their files as those now lie on disk.

While its folder and tables are unchanged, a study goes by the manifest that it stored, and no reader or rule runs. So
the rules of a later release cannot touch it. One that stored none finds its files by their hashes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from raamil.cohort.audit import inspect_files
from raamil.cohort.findings import Finding, Kind
from raamil.cohort.layouts import list_files
from raamil.cohort.manifest import Cohort, Manifest, Row, Why
from raamil.cohort.manifest_file import manifest_csv, read_manifest
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, SEVERAL, Reading, header_for
from raamil.cohort.table_search import tables_in
from raamil.errors import InputError
from raamil.files import fingerprint
from raamil.sources.former import former_keys, former_sources
from raamil.sources.source import Source
from raamil.tables.values import class_key
from search import console
from search.study.plan import Enrolled, Plan
from search.study.stored import StoredStudy

MANIFEST = "manifest.csv"


def stamp_of(reading: Reading) -> str:
    """A hash of all that decides how a cohort is read, apart from what its files hold. A move does not change it."""
    given = [path for path in (reading.labels, reading.manifest) if path]
    tables = list(given)
    names = []
    for folder in () if reading.manifest else reading.folders:
        listing = list_files(replace(reading, data=folder))
        names.append([file.path.relative_to(folder).as_posix() for file in listing.files])
        tables += tables_in(folder, listing.root, *(table.parent for table in given))
    contents = [fingerprint(path.read_bytes()) for path in tables if path.is_file()]
    return fingerprint([reading.habits, reading.encoding, names, contents])


def manifest_to_store(plan: Plan, cohort: Cohort, columns: Iterable[str]) -> bytes:
    """With the study's split and each file's hash. A table can hold names, so only the ``columns`` in use are kept."""
    headers = []
    for name in ("site", "folder", *columns):
        with suppress(InputError):
            headers.append(header_for(cohort.patients, name, ""))
    folds = {patient.id: patient.fold for patient in plan.patients}

    def stored(row: Row) -> Row:
        kept = {header: row.columns.get(header, "") for header in headers}
        row = replace(row, columns=kept | {"hash": row.source.key if row.source else ""})
        if row.why:
            return row
        return replace(row, split=HOLDOUT if folds[row.patient_id] is None else DEVELOPMENT, fold=folds[row.patient_id])

    return manifest_csv(cohort.manifest.filled(stored))


def unchanged_cohort(study: StoredStudy, reading: Reading) -> Cohort | None:
    """``None`` if the study stored no manifest, or if a table, a file or the way of reading them has changed."""
    plan = study.plan
    try:
        if not plan.cohort_stamp or plan.cohort_stamp != stamp_of(reading):
            return None
    except InputError:
        return None
    with TemporaryDirectory() as folder:
        path = Path(folder, MANIFEST)
        path.write_bytes(study.tracker.get(study.run, MANIFEST))
        stored = read_manifest(path)
    moves = dict(zip(map(Path, plan.cohort_folders), reading.folders, strict=False))
    rows = [replace(row, path=_moved(row.path, moves)) for row in stored.rows if not row.why]
    sources = _sources([row.path for row in rows], reading)
    if any(row.path not in sources or sources[row.path].key != row.columns["hash"] for row in rows):
        return None
    manifest = _as_enrolled(plan, Manifest([replace(row, source=sources[row.path]) for row in rows]), reading)
    return replace(manifest, warnings=plan.warnings, split_by=plan.split_by).cohort() if not stored.errors else None


def found_by_hashes(plan: Plan, today: Manifest, reading: Reading) -> Cohort:
    """The study's own bags, whatever today's rules make of its files, with today's labels and columns.

    A patient who has joined one of its classes since is there too, so that the change is noticed.
    """
    keys = {key for patient in plan.patients for key in patient.keys}
    if not keys <= {row.source.key for row in today.rows if row.source}:
        sources = _sources([row.path for row in today.rows if not row.source], reading)
        today = today.filled(lambda row: replace(row, source=row.source or sources.get(row.path)))
    manifest = _as_enrolled(plan, today, reading)
    used = {row.path for row in manifest.rows}
    newcomers = []
    spare = []
    for name, bag in today.bags.items():
        others = [row for row in bag if row.path not in used]
        if len(others) < len(bag) or name in manifest.bags:
            spare += [row.path for row in others]
        elif plan.outcome.spelling(bag[0].label):
            newcomers += others
    manifest = replace(manifest, rows=[*manifest.rows, *newcomers], table=today.table, split_by=plan.split_by)
    if spare:
        manifest = manifest.noting(Finding(Kind.NOTE, "The study keeps its bags, which lack these files", paths=spare))
    return manifest.noting(errors=[] if manifest.rows else today.errors).cohort()


def _moved(path: Path, moves: Mapping[Path, Path]) -> Path:
    return next((now / path.relative_to(then) for then, now in moves.items() if path.is_relative_to(then)), path)


def _sources(paths: list[Path], reading: Reading) -> dict[Path, Source]:
    with console.progress("Checking images") as progress:
        found = inspect_files(paths, progress, reading.slide_mpp)
    return {path: source for path, source in found.items() if isinstance(source, Source)}


def _as_enrolled(plan: Plan, manifest: Manifest, reading: Reading) -> Manifest:
    """A row for each of the study's files that is among the manifest's."""
    by_key = defaultdict(list)
    for row in manifest.rows:
        if row.source:
            by_key[row.source.key].append(row)
    if missing := {key for patient in plan.patients for key in patient.keys} - by_key.keys():
        for row in manifest.rows:
            if row.source is None or former_keys(row.source) & missing:
                for source in former_sources(row.path, reading.slide_mpp):
                    by_key[source.key].append(replace(row, source=source))
    is_understood = not manifest.errors
    has_geometry = bool(plan.cohort_stamp)
    rows = [row for one in plan.patients for row in _rows_of(one, by_key, is_understood, has_geometry)]
    return Manifest(rows, outcome=plan.outcome)


def _rows_of(
    patient: Enrolled, by_key: Mapping[str, Sequence[Row]], is_understood: bool, has_geometry: bool
) -> Iterator[Row]:
    found = [
        next((row for row in by_key[key] if row.patient_id == patient.id), by_key[key][0])
        for key in patient.keys
        if by_key.get(key)
    ]
    # Today's rules may give some of the files to nobody. The others then say what the table has of the patient.
    known = [row for row in found if row.patient_id and row.source and row.source.key in patient.hashes]
    label, columns = (known[0].label, known[0].columns) if known else (patient.label, {})
    if is_understood and not any(row.patient_id for row in found):
        return
    if not label or class_key(label) == class_key(patient.label):
        label = patient.label
    is_withdrawn = label != patient.label and known[0].why is Why.NO_DIAGNOSIS
    stored = {name: text for name, text in patient.covariates.items() if columns.get(name, SEVERAL) == SEVERAL}
    for row in found:
        source = row.source
        if source and not has_geometry and patient.token_keys == patient.keys:  # Its tokens are known by its pixels.
            source = replace(source, geometry="")
        why = Why.NO_DIAGNOSIS if is_withdrawn else ""
        yield Row(row.path, patient.id, label, why=why, columns={**(row.columns or columns), **stored}, source=source)
