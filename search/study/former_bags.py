"""Giving a stored study the bags that it was made with, where its files now read differently.

An earlier release decoded some TIFFs wrongly, and took masks, heatmaps and undiagnosed patients into a study. Its
trials can be compared only on those very pixels.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from raamil.cohort.patients import Cohort, Patient
from raamil.errors import InputError, listed
from raamil.images.facts import ImageFile, former_copy, inspect_image
from search import console
from search.study.plan import Member, Plan


def as_stored(plan: Plan, cohort: Cohort) -> Cohort:
    """The cohort with the study's own bags. Files that were changed, added or removed since still differ."""
    today = {image.key: image for patient in cohort.patients for image in patient.images}
    missing = {key for member in plan.members for key in member.keys} - today.keys()
    if not missing:
        return cohort
    former = dict(_former_readings(cohort, missing))
    if not former:
        return cohort
    console.warn(
        f'{len(former)} files now read differently than when the study "{plan.name}" was made, or are left out of '
        f"bags: {listed(former)}. This study goes on with them as they were read then, but predictions and external "
        "cohorts are read the new way. For a model that fits those, start a new study."
    )
    owners = {path: patient.id for patient in cohort.patients for path in patient.paths}
    patients = {patient.id: patient for patient in cohort.patients}
    originals = {image.key: path for path, image in former.items()}
    for member in plan.members:
        restored = [originals[key] for key in member.keys if key in originals]
        if restored:
            renamed = (owners[path] for path in restored if path in owners and member.id not in patients)
            name = next(renamed, member.id)
            patient = patients.get(name) or _undiagnosed(member)
            replaced = [path for path in patient.paths if path in former]
            patients[name] = _with_images(patient, replaced, [former[path] for path in restored])
    return replace(cohort, patients=tuple(patients[name] for name in sorted(patients)))


def _former_readings(cohort: Cohort, missing: set[str]) -> Iterator[tuple[Path, ImageFile]]:
    """The files that once gave the missing hashes, each with an image that has that hash."""
    read = {image.path: image for patient in cohort.patients for image in patient.images}
    for path in cohort.set_aside:
        with suppress(InputError):
            read[path] = inspect_image(path)
    for path in (*(path for patient in cohort.patients for path in patient.paths), *cohort.set_aside):
        image = read.get(path)
        if image is None or image.former_key in missing:
            image = former_copy(path)
        if image is not None and image.key in missing:
            yield path, image


def _undiagnosed(member: Member) -> Patient:
    return Patient(member.id, member.label, member.site)


def _with_images(patient: Patient, replaced: list[Path], restored: list[ImageFile]) -> Patient:
    images = (*(image for image in patient.images if image.path not in replaced), *restored)
    paths = (*(path for path in patient.paths if path not in replaced), *(image.path for image in restored))
    problems = tuple(text for text in patient.problems if not any(str(path) in text for path in replaced))
    return replace(patient, paths=paths, images=images, problems=problems)
