"""Signs that two patients of a cohort are one person, who could land on both sides of the split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raamil.cohort.aliases import most_sharing, with_aliases
from raamil.cohort.findings import Finding
from raamil.cohort.group_split import connected
from raamil.cohort.patients import Cohort, Patient
from raamil.errors import listed
from raamil.images.likeness import near_copies
from raamil.sources.source import Source

_Copies = dict[str, Source]
"""One picture, as each of the patients who have it has it."""


def with_shared_people(cohort: Cohort) -> Cohort:
    """Link the patients who share a near-copy or a name of a person."""
    cohort, namesakes = with_aliases(cohort)
    pictures = _near_copies(cohort.patients)
    most = most_sharing(cohort.patients)
    linking = [copies for copies in pictures if len(copies) <= most]
    common = [copies for copies in pictures if len(copies) > most]
    linked = tuple(sorted(tuple(sorted(names)) for names in connected([*linking, *namesakes])))
    cohort = cohort.noting(*_copy_caveats(linking, common), faults=_shared_pixels(cohort.patients))
    return replace(cohort, linked=linked)


def telling_likenesses(patients: Sequence[Patient]) -> dict[str, str]:
    """Each image's likeness by its hash, except for the pictures that are too common to tell who a patient is."""
    most = most_sharing(patients)
    common = {image.key for copies in _near_copies(patients) if len(copies) > most for image in copies.values()}
    images = (image for patient in patients for image in patient.sources)
    return {image.key: image.likeness for image in images if image.likeness and image.key not in common}


def _near_copies(patients: Sequence[Patient]) -> list[_Copies]:
    """The pictures that several patients have, other than with the very same pixels, which is an error."""
    owners = defaultdict(list)
    for patient in patients:
        for image in patient.sources:
            owners[image.likeness].append((patient.id, image))
    likenesses = list(owners)
    pairs = [(likenesses[one], likenesses[other]) for one, other in near_copies(likenesses, likenesses)]
    pictures = []
    for alike in connected([*pairs, *([likeness] for likeness in likenesses if likeness)]):
        copies = dict(owner for likeness in sorted(alike) for owner in owners[likeness])
        if len({image.key for image in copies.values()}) > 1:
            pictures.append(dict(sorted(copies.items())))
    return sorted(pictures, key=list)


def _copy_caveats(linking: list[_Copies], common: list[_Copies]) -> list[Finding]:
    caveats = [
        Finding(
            "near-copies",
            "Near-copies (recompressed, resized, turned, flipped or extracted again) are under different patients, "
            "who may be one person and are kept on the same side and in the same fold",
            "Remove each copy, or give one person one id.",
            examples=_examples(linking),
        ),
        Finding(
            "common picture",
            "Many patients have nearly the same picture, as with an empty field or a calibration slide",
            "They are treated as different people. Remove those files.",
            examples=_examples(common),
        ),
    ]
    return [caveat for caveat in caveats if caveat.examples]


def _examples(pictures: list[_Copies]) -> list[str]:
    return [listed((f'{source.path} (patient "{name}")' for name, source in copies.items()), 4) for copies in pictures]


def _shared_pixels(patients: Sequence[Patient]) -> list[Finding]:
    owners: dict[str, dict[str, Path]] = defaultdict(dict)
    what = "pixels"
    for patient in patients:
        for source in patient.telling_sources:
            owners[source.key].setdefault(patient.id, source.path)
            what = "pixels" if source.has_pixels else "features"
    return [
        Finding(
            "same file",
            f"The same {what} are under more than one patient",
            "Keep the file with its own patient, or give one person one id.",
            paths=[f'{path} (patient "{name}")' for name, path in paths.items()],
        )
        for paths in owners.values()
        if len(paths) > 1
    ]
