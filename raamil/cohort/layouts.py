"""Telling which layout a folder is in, and listing its patients. No image is decoded here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from raamil.cohort.class_folders import PART_OF_A_PATIENT, from_class_folders, named_after
from raamil.cohort.disk.companions import companions_by_name
from raamil.cohort.disk.names import Groups, IdPattern, by_folder
from raamil.cohort.disk.strangers import stranger_finding, with_strangers
from raamil.cohort.disk.tree import Folder, Scanner, image_root, name_of, stands_alone
from raamil.cohort.findings import Finding
from raamil.cohort.normal_tissue import without_normal_tissue
from raamil.cohort.patients import Cohort, Patient, Reading
from raamil.cohort.spellings import tidied
from raamil.cohort.table_join import join
from raamil.cohort.table_search import Found, find_table
from raamil.cohort.unexplained_tables import unexplained_tables
from raamil.errors import InputError, listed
from raamil.images.dicom import is_dicom


def list_cohort(reading: Reading) -> Cohort:
    """Labelled patients, from a table or from ``<label>/<patient>`` folders."""
    found = find_table(reading, need_labels=True)
    scanner, root = _scan(reading)
    reading = _without_idle_pattern(reading, root, has_table=found.table is not None)
    table = found.table
    if table is not None and (found.named or table.names_patients):
        return _finished(join(reading, table, scanner, root, need_labels=True), reading, scanner, need_labels=True)

    cohort = from_class_folders(reading, _unwrapped(root, flat=bool(reading.id_pattern)))
    if table is not None and not cohort.patients:  # A list of images comes second to patients' folders.
        cohort = join(reading, table, scanner, root, need_labels=True)
    elif not cohort.patients:
        cohort = Cohort((), (*cohort.faults, _no_layout(reading, root)))
    else:
        cohort = cohort.noting(faults=[*_unmet_columns(reading), *unexplained_tables(reading, root, cohort)])
    notes = [Finding("table passed over", f"This was not used as the label table: {why}") for why in found.unread]
    return _finished(cohort.noting(*notes), reading, scanner, need_labels=True)


def list_patients(reading: Reading, classes: Sequence[str], *, one_patient: bool = False) -> Cohort:
    """Patients to predict for, labelled or not: one file, one patient, a folder of them, or a cohort."""
    if reading.data.is_file():
        return Cohort((Patient(reading.data.stem, paths=(reading.data,)),))
    scanner, root = _scan(reading)
    reading = reading.keeping(classes)
    found = Found(None) if one_patient else find_table(reading, need_labels=False)
    reading = _without_idle_pattern(reading, root, has_table=found.table is not None)
    cohort = None if one_patient else _labelled(reading, found, scanner, root, classes)
    if cohort is None:
        cohort = _unlabelled(reading, scanner, root, one_patient)
    return _finished(cohort, reading, scanner, need_labels=False)


def _scan(reading: Reading) -> tuple[Scanner, Folder]:
    scanner = Scanner(reading.features)
    root = scanner.scan(reading.data if reading.features else image_root(reading.data))
    if scanner.saw_other_kind and not root.all_files:
        raise InputError(f"{reading.data} holds feature files and no images. Give it as --features.")
    if scanner.strangers and not root.all_files:
        cause = f"{reading.data} holds only files in a format that raamil does not know"
        raise InputError(str(stranger_finding(cause, scanner.strangers, among_features=reading.features)))
    return scanner, root


def _without_idle_pattern(reading: Reading, root: Folder, *, has_table: bool) -> Reading:
    """A study's pattern is not needed where it fits no file, and a table or folders tell the patients apart."""
    pattern = IdPattern.of(reading)
    if pattern is None or "id_pattern" not in reading.inherited or (len(root.files) > 1 and not has_table):
        return reading
    return reading if pattern.groups(root)[0] else replace(reading, id_pattern=None)


def _unwrapped(root: Folder, *, flat: bool) -> Folder:
    """Archives often unpack into one more folder. A cohort never has just one class. ``flat`` ones hold files."""
    while len(root.folders) == 1 and not root.files:
        inner = root.folders[0].content
        if not any(folder.all_files if flat else by_folder(folder.content) for folder in inner.folders):
            break
        root = inner
    return root


def _unmet_columns(reading: Reading) -> list[Finding]:
    """Whoever names a table's column does not mean the folders."""
    if not reading.label_column or "label_column" in reading.inherited:
        return []
    cause = f'{reading.data} has no table with the patients and the column "{reading.label_column}"'
    return [Finding("unexplained table", cause, "Give it with --labels, or leave --label-column out.")]


def _no_layout(reading: Reading, root: Folder) -> Finding:
    fix = "Add labels.csv with the columns patient_id and label, or give --labels, --id-column and --label-column."
    if sum(bool(folder.files) for folder in root.folders) > 1:
        fix = f"If the folders are classes, give --id-pattern to find the patient in each file's name. {fix}"
    return Finding("no layout", f"{reading.data} has no label table and no <label>/<patient>/ folders", fix)


def _labelled(reading: Reading, found: Found, scanner: Scanner, root: Folder, classes: Sequence[str]) -> Cohort | None:
    if found.table is not None and (found.named or found.table.names_patients):
        cohort = join(reading, found.table, scanner, root, need_labels=False)
        if found.named or any(patient.rows and patient.paths for patient in cohort.patients):  # Else it is a sidecar.
            return cohort
    if named_after(root, classes):
        cohort = from_class_folders(reading, root)
        if cohort.patients and any(label.isdigit() for label in cohort.classes):
            cause = f"{root.path}: the folders {listed(cohort.classes)} were read as classes"
            fix = "If they are patients, list them in a table with the column patient_id, and give it as --labels."
            return cohort.noting(Finding("numbered classes", cause, fix))
        if cohort.patients:
            return cohort
    return None


def _unlabelled(reading: Reading, scanner: Scanner, root: Folder, one_patient: bool) -> Cohort:
    """Each folder, slide and feature file is a patient. Pictures that lie loose, with nothing else, are one."""
    groups: Groups = by_folder(root)
    fields = [path for path in root.files if not stands_alone(path)]
    loose = sorted(set(fields).difference(companions_by_name(root.files)))
    one_dicom_slide = len(root.all_files) == 1 and is_dicom(root.all_files[0])
    cohort = Cohort(())
    if (pattern := IdPattern.of(reading)) and not one_patient:
        groups, faults = pattern.groups(root)
        cohort = cohort.noting(faults=faults)
    elif one_patient or one_dicom_slide or len(loose) >= len(groups):
        whole = root if root.path == reading.data else scanner.scan(reading.data)
        others = set(whole.all_files).difference(fields, companions_by_name(whole.all_files))
        if others and loose and not one_patient:
            raise InputError(
                f"{reading.data} holds loose pictures ({listed(path.name for path in loose)}) beside folders or "
                "slides, so it could be one patient or several. Move the loose pictures away, or give --one-patient."
            )
        groups = {name_of(reading.data.resolve()): whole.all_files}
    else:
        _refuse_folders_of_patients(root)
        if fields:
            cohort = cohort.noting(Finding("left out", "Left out, since they lie in no patient's folder", paths=fields))
    patients = []
    for name, paths in groups.items():
        cause = f'{root.path}: patient "{name}" has no {"feature files" if reading.features else "images"}'
        empty = Finding("no files", cause, "Add them, or remove the folder.")
        patients.append(Patient(name, paths=tuple(paths), problems=() if paths else (empty,)))
    return replace(cohort, patients=tuple(patients))


def _refuse_folders_of_patients(root: Folder) -> None:
    """A folder whose own folders are named like ids may be a hospital's or a day's, and would pass for one patient."""
    uses = Counter(inner.name for folder in root.folders for inner in folder.content.folders)
    for folder in root.folders:
        names = [inner.name for inner in folder.content.folders if inner.all_files and uses[inner.name] == 1]
        like_ids = [
            name
            for name in names
            if any(map(str.isdigit, name)) and folder.name not in name and not PART_OF_A_PATIENT.fullmatch(name)
        ]
        if len(like_ids) > 1:
            raise InputError(
                f"{folder.path} holds the folders {listed(like_ids)}, which could be patients or one patient's slides. "
                f"If they are patients, give {folder.path} itself. If they are slides, give --id-pattern '^([^/]+)/'."
            )


def _finished(cohort: Cohort, reading: Reading, scanner: Scanner, *, need_labels: bool) -> Cohort:
    """Take what is no specimen out of the bags, and say so."""
    named = [path for patient in cohort.patients for path in companions_by_name(patient.paths)]
    if aside := [path for path in named if path not in cohort.listed_files]:
        cause = "Left out, since their names call them masks, thumbnails, labels or the like"
        cohort = cohort.without(aside).noting(Finding("no specimen", cause, "Rename any specimens.", paths=aside))
    if own := list(dict.fromkeys(scanner.own_output)):
        cause = "Left out, since they are raamil's own heatmaps or figures"
        cohort = cohort.without(own).noting(Finding("no specimen", cause, paths=own))
    cohort = with_strangers(cohort, list(dict.fromkeys(scanner.strangers)), among_features=reading.features)
    return tidied(without_normal_tissue(cohort), reading, need_labels=need_labels)
