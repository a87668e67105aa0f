"""Cohorts with no table: ``<label>/<patient>``, with or without a level of ``train`` and ``test``."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from raamil.cohort.disk.names import IdPattern, by_folder
from raamil.cohort.disk.tree import Folder
from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, Patient, Reading, class_key
from raamil.cohort.words import side_named

PART_OF_A_PATIENT = re.compile(
    r"(slide|block|section|scan|level|region|roi|field|stain)[\W_]*\w{0,2}|\d+x|x\d+|h&?e|pap", re.IGNORECASE
)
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
    cohort = Cohort(tuple(patients), tuple(faults))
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
    for outer in _through_sides(root):
        for folder in outer.content.folders:
            for inner in _through_sides(folder):
                yield folder.name, inner


def _through_sides(folder: Folder) -> list[Folder]:
    """The folders ``train``, ``test`` and the like, where it holds only those; else the folder itself."""
    inner = [below for below in folder.content.folders if below.all_files]
    # Patients can be called test_1, test_2 and so on.
    return inner if 0 < len(inner) <= _MOST_SIDES and all(side_named(below.name) for below in inner) else [folder]


def _patient(root: Path, name: str, homes: list[_Home]) -> Patient:
    paths = tuple(path for home in homes for path in home.paths)
    labels = {class_key(home.label): home.label for home in reversed(homes)}
    if len(labels) > 1:
        cause = f'{root}: patient "{name}" is under both {" and ".join(sorted(labels.values()))}'
        problem = Finding("two labels", cause, "Give each patient one class and their own id.")
        return Patient(name, paths=paths, problems=(problem,))
    empty = Finding("no files", f'{homes[0].folder}: patient "{name}" has no images', "Add them, or remove the folder.")
    return Patient(name, " ".join(homes[0].label.split()), paths=paths, problems=() if paths else (empty,))
