"""Telling which layout a folder is in, and listing its patients. No image is decoded here."""

from collections.abc import Sequence
from dataclasses import replace

from raamil.cohort.class_folders import from_class_folders, named_after
from raamil.cohort.disk.companions import companions
from raamil.cohort.disk.names import Groups, IdPattern, by_folder
from raamil.cohort.disk.tree import Folder, Scanner, image_root, name_of, stands_alone
from raamil.cohort.patients import Cohort, Patient, Source
from raamil.cohort.spellings import tidied
from raamil.cohort.table_join import join
from raamil.cohort.table_search import find_table
from raamil.errors import InputError, listed


def list_cohort(source: Source) -> Cohort:
    """Labelled patients, from a table or from ``<label>/<patient>`` folders."""
    found = find_table(source, need_labels=True)
    scanner, root = _scan(source)
    table = found.table
    if table is not None and (found.named or table.names_patients):
        return _finished(join(source, table, scanner, root, need_labels=True), source, scanner, need_labels=True)

    cohort = from_class_folders(source, _unwrapped(root))
    if table is not None and not cohort.patients:  # A list of images comes second to patients' folders.
        cohort = join(source, table, scanner, root, need_labels=True)
    elif not cohort.patients:
        cohort = Cohort((), (*cohort.faults, _no_layout(source, root)))
    notes = [f"This was not used as the label table: {reason}" for reason in found.unread]
    return _finished(replace(cohort, warnings=(*notes, *cohort.warnings)), source, scanner, need_labels=True)


def list_patients(source: Source, classes: Sequence[str], *, one_patient: bool = False) -> Cohort:
    """Patients to predict for, labelled or not: one file, one patient, a folder of them, or a cohort."""
    if source.data.is_file():
        return Cohort((Patient(source.data.stem, paths=(source.data,)),))
    scanner, root = _scan(source)
    cohort = None if one_patient else _labelled(source, scanner, root, classes)
    if cohort is None:
        cohort = _unlabelled(source, scanner, root, one_patient)
    return _finished(cohort, source, scanner, need_labels=False)


def _scan(source: Source) -> tuple[Scanner, Folder]:
    scanner = Scanner(source.features)
    root = scanner.scan(source.data if source.features else image_root(source.data))
    if scanner.saw_other_kind and not root.all_files:
        raise InputError(f"{source.data} holds feature files and no images. Give it as --features.")
    return scanner, root


def _unwrapped(root: Folder) -> Folder:
    """Archives often unpack into one more folder. A cohort never has just one class."""
    while len(root.folders) == 1 and not root.files:
        inner = root.folders[0].content
        if not any(by_folder(folder.content) for folder in inner.folders):
            break
        root = inner
    return root


def _no_layout(source: Source, root: Folder) -> str:
    has_flat_folders = sum(bool(folder.files) for folder in root.folders) > 1
    by_name = " If the folders are classes, give --id-pattern to find the patient in each file's name."
    return (
        f"{source.data} has no label table and no <label>/<patient>/ folders.{by_name if has_flat_folders else ''} "
        "Add labels.csv with the columns patient_id and label, or give --labels, --id-column and --label-column."
    )


def _labelled(source: Source, scanner: Scanner, root: Folder, classes: Sequence[str]) -> Cohort | None:
    found = find_table(source, need_labels=False)
    if found.table is not None and (found.named or found.table.names_patients):
        cohort = join(source, found.table, scanner, root, need_labels=False)
        if found.named or any(patient.label and patient.paths for patient in cohort.patients):  # Else it is a sidecar.
            return cohort
    if named_after(root, classes):
        cohort = from_class_folders(source, root)
        if cohort.patients and any(label.isdigit() for label in cohort.classes):
            note = (
                f"{root.path}: the folders {listed(cohort.classes)} were read as classes. "
                "If they are patients, list them in a table with the column patient_id, and give it as --labels."
            )
            return replace(cohort, warnings=(note, *cohort.warnings))
        if cohort.patients:
            return cohort
    return None


def _unlabelled(source: Source, scanner: Scanner, root: Folder, one_patient: bool) -> Cohort:
    """Each folder, slide and feature file is a patient, unless pictures lie loose in such numbers that all are one."""
    data = source.data
    groups: Groups = by_folder(root)
    faults: list[str] = []
    warnings = []
    fields = [path for path in root.files if not stands_alone(path)]
    loose = set(fields).difference(companions(root.files))
    one_dicom_slide = [path.suffix.lower() for path in root.all_files] == [".dcm"]
    if source.id_pattern and not one_patient:
        groups, faults = IdPattern(source.id_pattern).groups(root)
    elif one_patient or one_dicom_slide or len(loose) >= len(groups):
        whole = root if root.path == data else scanner.scan(data)
        if not one_patient and any(folder.path != root.path for folder in whole.folders):
            warnings.append(f"{data} holds both images and folders. All were read as one patient's.")
        groups = {name_of(data.resolve()): whole.all_files}
    elif fields:
        names = listed(path.name for path in fields)
        warnings.append(f"{root.path}: {names} lie in no patient's folder, and are left out.")
    if deep := [name for name, paths in groups.items() if len({path.parent for path in paths}) > 1]:
        warnings.append(f"{listed(deep)}: the images of several folders were pooled as one patient's.")

    patients = []
    what = "feature files" if source.features else "images"
    for name, paths in groups.items():
        problems = () if paths else (f'{root.path}: patient "{name}" has no {what}. Add them, or remove the folder.',)
        patients.append(Patient(name, paths=tuple(paths), problems=problems))
    aside = [path for patient in patients for path in companions(patient.paths)]
    return Cohort(tuple(patients), tuple(faults), tuple(warnings), tuple(aside))


def _finished(cohort: Cohort, source: Source, scanner: Scanner, *, need_labels: bool) -> Cohort:
    """Take what is no specimen out of the bags, and say so."""
    patients, warnings = cohort.patients, list(cohort.warnings)
    if aside := set(cohort.set_aside):
        patients = tuple(replace(p, paths=tuple(path for path in p.paths if path not in aside)) for p in patients)
        warnings.append(
            f"Left out, since their names call them masks, thumbnails, labels or the like: {listed(cohort.set_aside)}. "
            "Rename any that are specimens."
        )
    own = list(dict.fromkeys(scanner.own_output))
    if own:
        warnings.append(f"Left out, since they are raamil's own heatmaps or figures: {listed(own, 3)}.")
    cohort = replace(cohort, patients=patients, warnings=tuple(warnings), set_aside=(*cohort.set_aside, *own))
    return tidied(cohort, source.labels or source.data, need_labels=need_labels)
