"""Signs that two patients of a cohort are one person, who could land on both sides of the split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raamil.cohort.group_split import connected
from raamil.cohort.patients import FOLDS, Cohort, Patient
from raamil.errors import listed
from raamil.images.facts import ImageFile
from raamil.images.likeness import near_copies

_BARCODES = (r"(TCGA-\w\w-\w{4})", r"(C3[LN]-\d{5})")
"""A person, as TCGA and CPTAC name one."""
# Ids that name a slide, with the person as the first group; and whether the form alone shows that.
_SLIDE_IDS = (
    *((barcode, True) for barcode in _BARCODES),
    (r"(?i)^(.+?)[-_ .]*(?:slide|block|section|scan|level|node|core|dx)[-_ ]?\w{1,2}\b", True),
    (r"^(.*\d)[-_ .][A-Za-z]{0,2}\d{0,2}(?:\.|$)", False),
    (r"^(.*\d)[A-Za-z]{1,2}\d?(?:\.|$)", False),
)
_MOST_SLIDES = 8
_EXAMPLES = 10

_Copies = dict[str, ImageFile]
"""One picture, as each of the patients who have it has it."""


def with_shared_people(cohort: Cohort) -> Cohort:
    faults = (*cohort.faults, *_shared_pixels(cohort.patients))
    pictures = _near_copies(cohort.patients)
    most = _most_sharing(cohort.patients)
    linking = [copies for copies in pictures if len(copies) <= most]
    common = [copies for copies in pictures if len(copies) > most]
    warnings = (*cohort.warnings, *_copy_warnings(linking, common), *_ids_of_slides(cohort.patients))
    linked = tuple(sorted(tuple(sorted(names)) for names in connected(linking)))
    return replace(cohort, faults=faults, warnings=warnings, linked=linked)


def telling_likenesses(patients: Sequence[Patient]) -> dict[str, str]:
    """Each image's likeness by its hash, except for the pictures that are too common to tell who a patient is."""
    most = _most_sharing(patients)
    common = {image.key for copies in _near_copies(patients) if len(copies) > most for image in copies.values()}
    images = (image for patient in patients for image in patient.images)
    return {image.key: image.likeness for image in images if image.likeness and image.key not in common}


def _most_sharing(patients: Sequence[Patient]) -> float:
    """A picture that more patients have than a fold holds shows the microscope. Linking them would leave no split."""
    return max(_MOST_SLIDES, len(patients) / FOLDS)


def _near_copies(patients: Sequence[Patient]) -> list[_Copies]:
    """The pictures that several patients have, other than with the very same pixels, which is an error."""
    owners = defaultdict(list)
    for patient in patients:
        for image in patient.images:
            owners[image.likeness].append((patient.id, image))
    likenesses = list(owners)
    pairs = [(likenesses[one], likenesses[other]) for one, other in near_copies(likenesses, likenesses)]
    pictures = []
    for alike in connected([*pairs, *([likeness] for likeness in likenesses if likeness)]):
        copies = dict(owner for likeness in sorted(alike) for owner in owners[likeness])
        if len({image.key for image in copies.values()}) > 1:
            pictures.append(dict(sorted(copies.items())))
    return sorted(pictures, key=list)


def _copy_warnings(linking: list[_Copies], common: list[_Copies]) -> list[str]:
    warnings = []
    if linking:
        warnings.append(
            "Near-copies (recompressed, resized, turned or flipped) are under different patients, who may be one "
            "person and are dealt to the same side and fold. Remove each copy, or give one person one id."
            + _examples(linking)
        )
    if common:
        warnings.append(
            "Many patients have nearly the same picture, as with an empty field or a calibration slide. They are "
            "dealt as different people. Remove those files." + _examples(common)
        )
    return warnings


def _examples(pictures: list[_Copies]) -> str:
    lines = []
    for copies in pictures[:_EXAMPLES]:
        lines.append(listed((f'{image.path} (patient "{name}")' for name, image in copies.items()), 4))
    if len(pictures) > _EXAMPLES:
        lines.append(f"And {len(pictures) - _EXAMPLES:,} more.")
    return "".join(f"\n    {line}" for line in lines)


def _shared_pixels(patients: Sequence[Patient]) -> list[str]:
    owners: dict[str, dict[str, Path]] = defaultdict(dict)
    kinds = set()
    for patient in patients:
        for image in patient.telling_images:
            owners[image.key].setdefault(patient.id, image.path)
            kinds.add(image.kind)
    what = "features" if "features" in kinds else "pixels"
    return [
        f"The same {what} are under more than one patient: "
        + listed(f'{path} (patient "{name}")' for name, path in paths.items())
        + ". Keep the file with its own patient, or give one person one id."
        for paths in owners.values()
        if len(paths) > 1
    ]


def _ids_of_slides(patients: Sequence[Patient]) -> list[str]:
    """Ids that differ only by an ending that looks like a slide's, such as ``P7-A`` and ``P7-B``."""
    patients = [patient for patient in patients if patient.paths]
    for pattern, certain in _SLIDE_IDS:
        people = defaultdict(list)
        for patient in patients:
            is_person = pattern not in _BARCODES and any(re.fullmatch(barcode, patient.id) for barcode in _BARCODES)
            if not is_person and (match := re.search(pattern, patient.id[:200])):
                people[match[1]].append(patient)
        shared = [group for group in people.values() if len(group) > 1]
        if shared and ((certain and len(people) > 1) or _like_people(shared)):
            pairs = listed((" and ".join(patient.id for patient in group[:3]) for group in shared), 3)
            return [
                f"Some ids look like several slides of one person, and count as different patients: {pairs}. "
                f"If they are one person's, give --id-pattern '{pattern}', or a table with the columns patient_id "
                "and slide_id, so that they stay on one side of the split."
            ]
    return []


def _like_people(groups: list[list[Patient]]) -> bool:
    """A person has few slides and one diagnosis, unlike a year or a batch at the front of an id."""
    one_label = sum(len({patient.label for patient in group}) == 1 for group in groups)
    return max(map(len, groups)) <= _MOST_SLIDES and one_label >= 0.8 * len(groups)
