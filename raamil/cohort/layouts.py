"""Telling which layout a folder is in, and listing its patients. No image is opened here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raamil.cohort import file_search, table_join
from raamil.cohort.label_table import LabelTable, read_label_table
from raamil.cohort.patients import Cohort, Patient, Source, class_key
from raamil.errors import InputError, listed

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".txt")
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "?", "-", "unknown", "#ref!", "#value!"}


def list_cohort(source: Source) -> Cohort:
    """Labelled patients, from a table or from ``<label>/<patient>/`` folders."""
    table, unread = _find_table(source, need_labels=True)
    if table is not None:
        return _tidied(table_join.join(source, table, need_labels=True), source)
    cohort = _from_class_folders(source)
    notes = tuple(f"This was not used as the label table: {reason}" for reason in unread)
    if sides := [name for name in cohort.classes if class_key(name) in table_join.SIDES]:
        notes += (f"{source.data}: the folders {listed(sides)} count as classes. For a split, use a label table.",)
    return _tidied(replace(cohort, warnings=(*notes, *cohort.warnings)), source)


def list_patients(source: Source, classes: Sequence[str], *, one_patient: bool = False) -> Cohort:
    """Patients to predict for, labelled or not: one image, one patient, a folder of them, or a cohort."""
    data = source.data
    if data.is_file():
        return Cohort((Patient(data.stem, paths=(data,)),))
    if not one_patient and (table := _find_table(source, need_labels=False)[0]):
        cohort = table_join.join(source, table, need_labels=False)
        named = source.labels or table.path.stem.lower() == "labels"
        if named or any(patient.label and patient.paths for patient in cohort.patients):  # Else it is a sidecar.
            return _tidied(cohort, source)

    root = file_search.image_root(data)
    groups, faults, warnings = file_search.by_folder(root), list[str](), []
    loose = [path for path in file_search.entries(root) if file_search.is_picture(path)]
    known = set(map(class_key, classes))
    if not one_patient and 0 < len(groups) <= 2 * sum(class_key(name) in known for name in groups):
        by_class = _from_class_folders(source)
        if by_class.patients:
            return _tidied(by_class, source)
        warnings.append(f"{root}: the folders are named after classes, but each was read as one patient.")
    if source.id_pattern and not one_patient:
        groups, faults = file_search.by_pattern(root, source.id_pattern)
    elif one_patient or len(loose) >= len(groups):
        if file_search.by_folder(data).keys() - {root.name} and not one_patient:
            warnings.append(f"{data} holds both images and folders. All were read as one patient's.")
        groups = {file_search.name_of(data.resolve()): file_search.pictures_below(data)}
    elif loose:
        warnings.append(f"{root}: {listed(path.name for path in loose)} lie in no patient's folder, and are left out.")
    if deep := [name for name, paths in groups.items() if len({path.parent for path in paths}) > 1]:
        warnings.append(f"{listed(deep)}: the images of several folders were pooled as one patient's.")
    patients = tuple(_patient(name, "", paths, root) for name, paths in sorted(groups.items()))
    return Cohort(patients, tuple(faults), tuple(warnings))


def _find_table(source: Source, *, need_labels: bool) -> tuple[LabelTable | None, list[str]]:
    """``--labels``, else a file named ``labels``, else the only table of labels; and why others are none."""

    def read(path: Path, need_labels: bool) -> LabelTable:
        return read_label_table(
            path, id_column=source.id_column, label_column=source.label_column, need_labels=need_labels
        )

    places = dict.fromkeys([source.data, file_search.image_root(source.data)])
    files = [path for place in places for path in file_search.entries(place) if path.suffix.lower() in _TABLE_SUFFIXES]
    if source.labels is not None:
        return read(source.labels, need_labels), []
    if named := [path for path in files if path.stem.lower() == "labels" and path.suffix.lower() != ".txt"]:
        table = read(named[0], need_labels)
        if others := [path.name for path in named[1:]]:
            table.warnings.append(f"{named[0]} was read, and not {listed(others)}. --labels chooses another.")
        return table, []
    tables, unread = [], []
    for path in files:
        try:
            tables.append(read(path, True))
        except InputError as error:
            unread += [str(error)] if path.suffix.lower() != ".txt" else []  # That one is likely a README.
    tables = [table for table in tables if not table.holds_predictions]
    if len(tables) > 1 and need_labels:
        names = listed(table.path.name for table in tables)
        raise InputError(f"{source.data} holds several label tables: {names}. Choose one with --labels.")
    return (tables[0] if len(tables) == 1 else None), unread[:3]


def _from_class_folders(source: Source) -> Cohort:
    root = file_search.image_root(source.data)
    homes: dict[str, list[tuple[Path, list[Path]]]] = defaultdict(list)
    faults, loose = [], []
    for entry in file_search.entries(root):
        if not entry.is_dir():
            loose += [entry] if file_search.is_picture(entry) else []
            continue
        if source.id_pattern:
            groups, unmatched = file_search.by_pattern(entry, source.id_pattern)
            faults += unmatched
        else:
            groups = file_search.by_folder(file_search.image_root(entry))
            loose += filter(file_search.is_picture, file_search.entries(file_search.image_root(entry)))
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
        patient = _patient(name, file_search.name_of(folder), [path for _, paths in places for path in paths], folder)
        if len({class_key(place.name) for place, _ in places}) > 1:
            both = " and ".join(place.name for place, _ in places)
            problem = f'{root}: patient "{name}" is under both {both}. Give each patient one class and their own id.'
            patient = replace(patient, label="", problems=(problem,))
        patients.append(patient)
    warnings = [f"{root}: {listed(loose)} lie in no patient's folder, and are left out."] if loose else []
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
    alike = defaultdict(list)
    for patient in patients:
        alike[class_key(patient.id)].append(f'"{patient.id}"')
    if twins := [" and ".join(names) for names in alike.values() if len(names) > 1]:
        warnings.append(f"{where}: {listed(twins)} count as different patients. Spell one person's id one way.")
    respelled = (
        replace(p, label=chosen["label", class_key(p.label)], site=chosen["site", class_key(p.site)]) for p in patients
    )
    return replace(cohort, patients=tuple(respelled), warnings=tuple(warnings))
