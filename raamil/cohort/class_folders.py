"""Cohorts with no table: ``<label>/<patient>``, with or without a level of ``train`` and ``test``."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from raamil.cohort.disk.companions import companions
from raamil.cohort.disk.names import IdPattern, by_folder
from raamil.cohort.disk.tree import Folder
from raamil.cohort.patients import DEVELOPMENT, HOLDOUT, SIDES, Cohort, Patient, Source, class_key
from raamil.errors import listed

_PART_OF_A_PATIENT = re.compile(
    r"(slide|block|section|scan|level|region|roi|field|stain)[\W_]*\w{0,2}|\d+x|x\d+|h&?e|pap", re.IGNORECASE
)


@dataclass(frozen=True)
class _Home:
    """One of the places in which a patient's files were found."""

    label: str
    side: str | None
    folder: Path
    paths: list[Path]


def from_class_folders(source: Source, root: Folder) -> Cohort:
    """Each folder, slide or feature file in a class's folder is a patient, unless ``--id-pattern`` finds them."""
    pattern = IdPattern(source.id_pattern) if source.id_pattern else None
    homes: dict[str, list[_Home]] = defaultdict(list)
    faults = []
    for label, side, folder in _class_folders(root):
        if pattern:
            groups, unmatched = pattern.groups(folder)
            faults += unmatched
        else:
            groups = by_folder(folder.content)
        for name, paths in groups.items():
            homes[name].append(_Home(label, side, folder.path, paths))

    side_names = sorted({home.side for found in homes.values() for home in found if home.side})
    has_split = {SIDES[class_key(name)] for name in side_names} == {DEVELOPMENT, HOLDOUT}
    patients = [_patient(root.path, name, found, has_split) for name, found in homes.items()]
    warnings = []
    if has_split:
        held = [name for name in side_names if SIDES[class_key(name)] == HOLDOUT]
        warnings.append(
            f"{root.path}: the folders {listed(side_names)} are the split, and {listed(held)} the hold-out."
        )
    elif len(side_names) > 1:
        warnings.append(f"{root.path}: the folders {listed(side_names)} were pooled, and the patients are split anew.")
    used = {path for patient in patients for path in patient.paths}
    loose = [path for path in root.all_files if path not in used]
    if loose and not pattern:
        warnings.append(f"{root.path}: {listed(loose)} lie in no patient's folder, and are left out.")
    aside = [path for patient in patients for path in companions(patient.paths)]
    return Cohort(tuple(patients), tuple(faults), tuple(warnings), tuple(aside))


def named_after(root: Folder, classes: Sequence[str]) -> bool:
    """Whether the folders in which a model is to predict stand for its classes, and not for patients."""
    known = set(map(class_key, classes))
    folders = list(_class_folders(root))
    names = {class_key(label) for label, _, _ in folders}
    if not 0 < len(names) <= 2 * len(names & known):
        return False
    if not all(name.isdigit() for name in names & known):
        return True
    # Patients are numbered too, so with classes such as 0, 1 and 2 what lies inside must speak for it.
    inside = [(label, name) for label, _, folder in folders for name in by_folder(folder.content)]
    repeated = max(Counter(name for _, name in inside).values(), default=0) > 1
    like_slides = any(_PART_OF_A_PATIENT.fullmatch(name) for _, name in inside)
    bear_the_number = all(re.match(rf"{re.escape(label)}\D", name) for label, name in inside)
    other_numbers = any(name.isdigit() for name in names - known)
    return len(inside) > len(folders) and not (repeated or like_slides or bear_the_number or other_numbers)


def _class_folders(root: Folder) -> Iterator[tuple[str, str | None, Folder]]:
    """Each folder of patients, with its label and the name of its side of the split."""
    for side, outer in _sides(root):
        for folder in outer.content.folders:
            for inner_side, inner in _sides(folder):
                yield folder.name, side or inner_side, inner


def _sides(folder: Folder) -> list[tuple[str | None, Folder]]:
    """The folders ``train``, ``test`` and the like, where it holds only those; else the folder itself."""
    inner = [below for below in folder.content.folders if below.all_files]
    if inner and all(class_key(below.name) in SIDES for below in inner):
        return [(below.name, below) for below in inner]
    return [(None, folder)]


def _patient(root: Path, name: str, homes: list[_Home], has_split: bool) -> Patient:
    paths = tuple(path for home in homes for path in home.paths)
    labels = {class_key(home.label): home.label for home in reversed(homes)}
    sides = {SIDES[class_key(home.side)]: home.side for home in homes if home.side and has_split}
    if len(labels) > 1:
        both = " and ".join(sorted(labels.values()))
        problem = f'{root}: patient "{name}" is under both {both}. Give each patient one class and their own id.'
        return Patient(name, paths=paths, problems=(problem,))
    problems = []
    if len(sides) > 1:
        both = " and ".join(sides.values())
        problems.append(f'{root}: patient "{name}" is under both {both}. Keep each patient on one side of the split.')
    if not paths:
        problems.append(f'{homes[0].folder}: patient "{name}" has no images. Add them, or remove the folder.')
    label = " ".join(homes[0].label.split())
    return Patient(name, label, side=next(iter(sides), None), paths=paths, problems=tuple(problems))
