"""Cohorts with no table: ``<label>/<patient>``, with or without a level of ``train`` and ``test``, or of folds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from raamil.cohort.disk.names import IdPattern, by_folder
from raamil.cohort.disk.tree import Folder, name_of
from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, Patient, Reading
from raamil.cohort.words import side_named
from raamil.errors import listed
from raamil.tables.categories import class_key

PART_OF_A_PATIENT = re.compile(
    r"(slide|block|section|scan|level|region|roi|field|stain)[\W_]*\w{0,2}|\d+x|x\d+|h&?e|pap", re.IGNORECASE
)
_PORTION = re.compile(
    r"(k?fold|cv|split|batch|part|chunk|shard|site|cent(er|re)|hospital)[\W_]*(\d+|(?<=[\W_])[a-z])", re.IGNORECASE
)
"""A folder that says where or when its patients were collected, or how they were divided, and never what they have."""
_MOST_SIDES = 5


@dataclass(frozen=True)
class _Home:
    """One of the places in which a patient's files were found."""

    label: str
    folder: Path
    paths: list[Path]


def from_class_folders(reading: Reading, root: Folder) -> Cohort:
    """Each folder, slide or feature file in a class's folder is a patient, unless ``--id-pattern`` finds them."""
    pattern = IdPattern.of(reading)
    homes: dict[str, list[_Home]] = defaultdict(list)
    faults = []
    for label, folder in _class_folders(root):
        if pattern:
            groups, unmatched = pattern.groups(folder)
            faults += unmatched
        else:
            groups = by_folder(folder.content)
        for name, paths in groups.items():
            homes[name].append(_Home(label, folder.path, paths))

    patients = [_patient(root.path, name, found) for name, found in homes.items()]
    patients_by = "--id-pattern" if pattern else "the names in each class's folder"
    cohort = Cohort(tuple(patients), tuple(faults), patients_by=patients_by, labels_by="the folders' names")
    cohort = cohort.noting(faults=_other_readings(root.path, cohort, homes))
    used = {path for patient in patients for path in patient.paths}
    if not pattern and (loose := [path for path in root.all_files if path not in used]):
        return cohort.noting(Finding("left out", "Left out, since they lie in no patient's folder", paths=loose))
    return cohort


def named_after(root: Folder, classes: Sequence[str]) -> bool:
    """Whether the folders in which a model is to predict stand for its classes, and not for patients."""
    known = set(map(class_key, classes))
    folders = list(_class_folders(root))
    names = {class_key(label) for label, _ in folders}
    if not 0 < len(names) <= 2 * len(names & known):
        return False
    if not all(name.isdigit() for name in names & known):
        return True
    # Patients are numbered too, so with classes such as 0, 1 and 2 what lies inside must speak for it.
    inside = [(label, name) for label, folder in folders for name in by_folder(folder.content)]
    repeated = max(Counter(name for _, name in inside).values(), default=0) > 1
    like_slides = any(PART_OF_A_PATIENT.fullmatch(name) for _, name in inside)
    bear_the_number = all(re.match(rf"{re.escape(label)}\D", name) for label, name in inside)
    other_numbers = any(name.isdigit() for name in names - known)
    return len(inside) > len(folders) and not (repeated or like_slides or bear_the_number or other_numbers)


def _class_folders(root: Folder) -> Iterator[tuple[str, Folder]]:
    """Each folder of patients, with its label."""
    for outer in _through_portions(root, most_sides=len(root.content.folders)):
        for folder in outer.content.folders:
            for inner in _through_portions(folder, _MOST_SIDES):  # Patients can be called test_1, test_2 and so on.
                yield folder.name, inner


def _through_portions(folder: Folder, most_sides: int) -> list[Folder]:
    """The folders ``train``, ``test``, ``fold_0`` and the like, where it holds only those; else the folder itself."""
    inner = [below for below in folder.content.folders if below.all_files]
    sides = [below for below in inner if side_named(below.name)]
    if not inner or len(sides) > most_sides or not all(_is_portion(below.name) for below in inner):
        return [folder]
    return [deepest for below in inner for deepest in _through_portions(below, _MOST_SIDES)]


def _is_portion(name: str) -> bool:
    return bool(side_named(name) or _PORTION.fullmatch(name))


def _other_readings(root: Path, cohort: Cohort, homes: dict[str, list[_Home]]) -> Iterator[Finding]:
    """The error, if other folders could as well be the classes, as in ``north/benign`` and ``south/benign``."""
    portions = [label for label in cohort.classes if _is_portion(label) and label.lower() != "test"]
    if portions:
        cause = f"{root}: the folders {listed(portions)} are named like parts of a cohort, and not like its classes"
        yield Finding(
            "unclear classes", cause, "Give the diagnoses in labels.csv, with the columns patient_id and label."
        )
        return
    rivals: dict[str, str] = {}
    for name, (home, *_) in homes.items():
        # The first folder below the class's, where all of the patient's files lie in one that is not their own.
        firsts = {path.relative_to(home.folder).parent.parts[:1] for path in home.paths}
        for folder in firsts.pop() if len(firsts) == 1 else ():
            if name not in name_of(Path(folder)) and not (_is_portion(folder) or PART_OF_A_PATIENT.fullmatch(folder)):
                rivals[name] = folder
    pairs = {(homes[name][0].label, folder) for name, folder in rivals.items()}
    names = sorted({folder for _, folder in pairs})
    if len(rivals) == len(homes) and 1 < len(names) < len(pairs):  # Subtypes each lie in one class only.
        cause = f"{root}: the classes could be the folders {listed(cohort.classes)}, or those in them, {listed(names)}"
        yield Finding("unclear classes", cause, "Say which in labels.csv, with the columns patient_id and label.")


def _patient(root: Path, name: str, homes: list[_Home]) -> Patient:
    paths = tuple(path for home in homes for path in home.paths)
    labels = {class_key(home.label): home.label for home in reversed(homes)}
    if len(labels) > 1:
        cause = f'{root}: patient "{name}" is under both {" and ".join(sorted(labels.values()))}'
        problem = Finding("two labels", cause, "Give each patient one class and their own id.")
        return Patient(name, paths=paths, problems=(problem,))
    empty = Finding("no files", f'{homes[0].folder}: patient "{name}" has no images', "Add them, or remove the folder.")
    return Patient(name, " ".join(homes[0].label.split()), paths=paths, problems=() if paths else (empty,))
