"""The layouts that have no table: a folder for each class, or patients with no diagnosis."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.ids import stem_of
from raamil.cohort.listing import File, Listing
from raamil.cohort.manifest import Manifest, Row
from raamil.cohort.patients import side_named
from raamil.errors import InputError, listed
from raamil.images.dicom import is_dicom
from raamil.tables.values import class_key

_PART_OF_A_PATIENT = re.compile(
    r"(slide|block|section|scan|level|region|roi|field|stain)[\W_]*\w{0,2}|\d+x|x\d+|h&?e|pap", re.IGNORECASE
)
_PORTION = re.compile(
    r"(k?fold|cv|split|batch|part|chunk|shard|site|cent(er|re)|hospital)[\W_]*(\d+|(?<=[\W_])[a-z])", re.IGNORECASE
)
"""A folder that says where or when its patients were collected, or how they were divided, and never what they have."""
_MOST_SIDES = 5
_IN_A_TABLE = "Give the diagnoses in labels.csv, with the columns patient_id and label."

Ids = dict[Path, str]
"""By path, the id that ``--id-pattern`` finds. It is empty without one."""


def from_class_folders(listing: Listing, ids: Ids) -> Manifest:
    """Each folder, slide or feature file in a class's folder is a patient, unless ``--id-pattern`` finds them."""
    rows = []
    homes: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    above = {file.path: file.folders for file in listing.files}
    class_folders = set()
    for label, file in _by_class(listing.files, flat=bool(ids)):
        if patient := ids[file.path] if ids else _unit(file):
            rows.append(Row(file.path, patient, label))
            homes[patient].add((label, *file.folders[:1]))
            class_folders.add(above[file.path][: -len(file.folders) or None])
    errors = [*_empty_folders(listing, set() if ids else class_folders), *_other_readings(listing, homes)]
    patients_by = "--id-pattern" if ids else "the names in each class's folder"
    return Manifest(rows, errors, patients_by=patients_by, labels_by="the folders' names")


def named_after(listing: Listing, classes: Sequence[str]) -> bool:
    """Whether the folders in which a model is to predict stand for its classes, and not for patients."""
    known = set(map(class_key, classes))
    inside = {(label, _unit(file)) for label, file in _by_class(listing.files, flat=True)}
    names = {class_key(label) for label, _ in inside}
    if all(name.isdigit() for name in names & known):  # Patients are numbered too, so what lies inside must speak.
        other_numbers = any(name.isdigit() for name in names - known)
        inner = _like_patients(inside)
        if other_numbers or not len(names) < len(inside) == len(inner):
            return False
    return 0 < len(names) <= 2 * len(names & known)


def unlabelled(listing: Listing, ids: Ids, name: str, one_patient: bool) -> Manifest:
    """Each folder, slide and feature file is a patient. Pictures that lie loose, with nothing else, are ``name``."""
    files = listing.files
    if ids and not one_patient:
        return Manifest([Row(file.path, ids[file.path]) for file in files if ids[file.path]])
    units = {file.path: _unit(file) for file in files}
    slides = tuple(stem_of(file.path) for file in files if units[file.path] and not file.folders)
    loose = [path for path, unit in units.items() if not unit and not path.name.startswith(slides)]
    patients = set(units.values()) - {""}
    if one_patient or (len(files) == 1 and is_dicom(files[0].path)) or (loose and not patients):
        return Manifest([Row(file.path, name) for file in files])
    if len(loose) >= len(patients) > 0:
        raise InputError(
            f"{listing.root} holds loose pictures ({listed(path.name for path in loose)}) beside folders or "
            "slides, so it could be one patient or several. Move the loose pictures away, or give --one-patient."
        )
    # A folder whose folders are named like ids may be a hospital's or a day's, and would pass for one patient.
    inner = _like_patients({(file.folders[0], file.folders[1]) for file in files if len(file.folders) > 1})
    for outer, places in groupby(inner, key=lambda place: place[0]):
        if len(names := [name for _, name in places if outer not in name and re.search(r"\d", name)]) > 1:
            raise InputError(
                f"{listing.root / outer} holds the folders {listed(names)}, which could be patients or one patient's "
                "slides. If they are patients, give that folder itself. If not, give --id-pattern '^([^/]+)/'."
            )
    return Manifest([Row(path, unit) for path, unit in units.items() if unit], list(_empty_folders(listing, {()})))


def _like_patients(places: set[tuple[str, str]]) -> list[tuple[str, str]]:
    """Among folders and the names in them, those names that occur once, and are not a slide's or their folder's."""
    uses = Counter(inner for _, inner in places)
    unique = sorted(place for place in places if uses[place[1]] == 1 and not _PART_OF_A_PATIENT.fullmatch(place[1]))
    return [(outer, inner) for outer, inner in unique if not re.match(rf"{re.escape(outer)}\D", inner)]


def _unit(file: File) -> str:
    """The first folder's name, or a slide's own. It is empty for a picture that lies loose."""
    if file.folders:
        return file.folders[0]
    return stem_of(file.path) if file.stands_alone else ""


def _empty_folders(listing: Listing, parents: set[tuple[str, ...]]) -> Iterator[Finding]:
    for folder in (folder for folder in listing.empty if folder.folders[:-1] in parents):
        cause = f'{folder.path.parent}: patient "{folder.folders[-1]}" has no {listing.plural}'
        yield Finding(Kind.UNUSABLE, cause, "Add them, or remove the folder.", owner=folder.folders[-1])


def _by_class(files: Sequence[File], flat: bool) -> Iterator[tuple[str, File]]:
    """Each file's label, and the file as its class's folder holds it. ``flat`` ones may hold pictures directly."""
    # Archives often unpack into one more folder. A cohort never has just one class.
    while len(inner := _by_first_folder(files)) == 1 and all(file.folders for file in files):
        (below,) = inner.values()
        if not any(file.folders and (flat or len(file.folders) > 1 or file.stands_alone) for file in below):
            break
        files = below
    for label, inside in _by_first_folder(_through_portions(files, len(files))).items():
        for file in _through_portions(inside, _MOST_SIDES):  # Patients can be called test_1, test_2 and so on.
            yield label, file


def _by_first_folder(files: Sequence[File]) -> dict[str, list[File]]:
    groups = defaultdict(list)
    for file in (file for file in files if file.folders):
        groups[file.folders[0]].append(replace(file, folders=file.folders[1:]))
    return groups


def _through_portions(files: Sequence[File], most_sides: int) -> Sequence[File]:
    """Without the folders ``train``, ``test``, ``fold_0`` and the like, where a level has only those."""
    inner = _by_first_folder(files)
    if not inner or not all(map(_is_portion, inner)) or sum(bool(side_named(name)) for name in inner) > most_sides:
        return files
    return [file for group in inner.values() for file in _through_portions(group, _MOST_SIDES)]


def _is_portion(name: str) -> bool:
    return bool(side_named(name) or _PORTION.fullmatch(name))


def _other_readings(listing: Listing, homes: dict[str, set[tuple[str, ...]]]) -> Iterator[Finding]:
    """The question, if other folders could as well be the classes, as in ``north/benign`` and ``south/benign``."""
    classes = sorted({place[0] for places in homes.values() for place in places})
    if portions := [label for label in classes if _is_portion(label) and label.lower() != "test"]:
        cause = f"{listing.root}: the folders {listed(portions)} are named like parts of a cohort, and not like classes"
        yield Finding(Kind.LAYOUT, cause, _IN_A_TABLE)
        return
    pairs = set()
    for patient, places in homes.items():
        place = min(places)
        if len(places) > 1 or len(place) == 1 or patient in place[1] or _PART_OF_A_PATIENT.fullmatch(place[1]):
            return
        pairs.add(place)
    names = sorted({folder for _, folder in pairs if not _is_portion(folder)})
    if 1 < len(names) < len(pairs):  # Subtypes each lie in one class only.
        cause = f"{listing.root}: the classes could be the folders {listed(classes)}, or those in them, {listed(names)}"
        yield Finding(Kind.LAYOUT, cause, _IN_A_TABLE)
