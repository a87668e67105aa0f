"""Telling which layout a folder is in, and listing its patients. No image is opened here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raamil import folders, table_layouts
from raamil.cohort import Cohort, Patient, Source, class_key
from raamil.errors import InputError, listed
from raamil.label_table import LabelTable, read_label_table

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".txt")
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "?", "-", "unknown", "#ref!", "#value!"}


def list_cohort(source: Source) -> Cohort:
    """Labelled patients, from a table or from ``<label>/<patient>/`` folders."""
    table = _find_table(source, need_labels=True)
    listing = _from_class_folders(source) if table is None else table_layouts.join(source, table, need_labels=True)
    return _tidied(listing, source)


def list_patients(source: Source, classes: Sequence[str], *, one_patient: bool = False) -> Cohort:
    """Patients to predict for, labelled or not: one image, one patient, a folder of them, or a cohort."""
    data = source.data
    if data.is_file():
        return Cohort((Patient(data.stem, paths=(data,)),))
    root = folders.image_root(data)
    if not one_patient and (table := _find_table(source, need_labels=False)):
        return _tidied(table_layouts.join(source, table, need_labels=False), source)

    groups, faults, warnings = folders.by_folder(root), list[str](), []
    loose = [path for path in folders.entries(root) if folders.is_picture(path)]
    if groups and not one_patient and {class_key(name) for name in groups} <= set(map(class_key, classes)):
        by_class = _from_class_folders(source)
        if by_class.patients:
            return _tidied(by_class, source)
    if source.id_pattern and not one_patient:
        groups, faults = folders.by_pattern(root, source.id_pattern)
    elif one_patient or len(loose) >= len(groups):
        if groups and not one_patient:
            warnings.append(f"{root} holds both images and folders. All were read as one patient's.")
        groups = {folders.name_of(data.resolve()): folders.pictures_below(data)}
    elif loose:
        warnings.append(f"{root}: {listed(path.name for path in loose)} lie in no patient's folder, and are left out.")
    patients = tuple(_patient(name, "", paths, root) for name, paths in sorted(groups.items()))
    return Cohort(patients, tuple(faults), tuple(warnings))


def _find_table(source: Source, *, need_labels: bool) -> LabelTable | None:
    """``--labels``, else a file named ``labels``, else the folder's only table of labels."""

    def read(path: Path, need_labels: bool) -> LabelTable:
        return read_label_table(
            path, id_column=source.id_column, label_column=source.label_column, need_labels=need_labels
        )

    files = [path for path in folders.entries(source.data) if path.suffix.lower() in _TABLE_SUFFIXES]
    if source.labels is not None:
        return read(source.labels, need_labels)
    if named := [path for path in files if path.stem.lower() == "labels"]:
        table = read(named[0], need_labels)
        if others := [path.name for path in named[1:]]:
            table.warnings.append(f"{named[0]} was read, and not {listed(others)}. --labels chooses another.")
        return table
    tables = []
    for path in files:
        with suppress(InputError):  # A README or a sidecar.
            tables.append(read(path, True))
    if len(tables) > 1:
        names = listed(table.path.name for table in tables)
        raise InputError(f"{source.data} holds several label tables: {names}. Choose one with --labels.")
    # A table of our own predictions has these columns too, and is no source of truth.
    return tables[0] if tables and not tables[0].path.name.startswith("predictions") else None


def _from_class_folders(source: Source) -> Cohort:
    root = folders.image_root(source.data)
    homes: dict[str, list[tuple[Path, list[Path]]]] = defaultdict(list)
    faults, loose = [], []
    for entry in folders.entries(root):
        if not entry.is_dir():
            loose += [entry] if folders.is_picture(entry) else []
            continue
        if source.id_pattern:
            groups, unmatched = folders.by_pattern(entry, source.id_pattern)
            faults += unmatched
        else:
            groups = folders.by_folder(entry)
            loose += filter(folders.is_picture, folders.entries(entry))
        for name, paths in groups.items():
            homes[name].append((entry, paths))
    if not homes:
        advice = (
            f"{source.data} has no label table and no <label>/<patient>/ folders. Add labels.csv with the "
            "columns patient_id and label, or give --labels, --id-column and --label-column."
        )
        return Cohort((), (advice,))

    patients = []
    for name, places in homes.items():
        folder = places[0][0]
        patient = _patient(name, folders.name_of(folder), [path for _, paths in places for path in paths], folder)
        if len({class_key(place.name) for place, _ in places}) > 1:
            both = " and ".join(place.name for place, _ in places)
            problem = f'{root}: patient "{name}" is under both {both}. Give each patient one class and their own id.'
            patient = replace(patient, label="", problems=(problem,))
        patients.append(patient)
    warnings = [f"{root}: {listed(loose)} lie in no patient's folder, and are left out."] if loose else []
    if unread := [path.name for path in folders.entries(source.data) if path.suffix.lower() in _TABLE_SUFFIXES[:-1]]:
        warnings.append(f"{source.data}: the labels come from the folders' names, not from {listed(unread)}.")
    return Cohort(tuple(patients), tuple(faults), tuple(warnings))


def _patient(name: str, label: str, paths: list[Path], where: Path) -> Patient:
    problems = () if paths else (f'{where}: patient "{name}" has no images. Add them, or remove the folder.',)
    return Patient(name, " ".join(label.split()), paths=tuple(paths), problems=problems)


def _tidied(cohort: Cohort, source: Source) -> Cohort:
    """Sort the patients, and give each class and site one spelling: its commonest."""
    patients, warnings = sorted(cohort.patients, key=lambda patient: patient.id), list(cohort.warnings)
    where = source.labels or source.data
    chosen: dict[tuple[str, str], str] = {}
    for column in ("label", "site"):
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for patient in patients:
            spellings[class_key(getattr(patient, column))][getattr(patient, column)] += 1
        for key, counts in spellings.items():
            commonest = max(sorted(counts), key=counts.__getitem__)
            name = chosen[column, key] = key if key.lstrip("-").isdigit() and " " not in commonest else commonest
            if len(counts) > 1:
                quoted = listed(f'"{text}"' for text in sorted(counts))
                warnings.append(f'{where}: {quoted} differ only in case or spacing, and are one {column}, "{name}".')
            if column == "label" and key in _MISSING:
                warnings.append(f'{where}: "{name}" counts as a class. If it means no diagnosis, remove its rows.')
    respelled = (
        replace(p, label=chosen["label", class_key(p.label)], site=chosen["site", class_key(p.site)]) for p in patients
    )
    return replace(cohort, patients=tuple(respelled), warnings=tuple(warnings))
