"""Opening every file of a cohort before any compute, and listing all its problems at once."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from raamil.cohort.layouts import list_cohort
from raamil.cohort.patients import Cohort, Patient, Problem, Source
from raamil.cohort.same_person import with_shared_people
from raamil.cohort.shortcuts import shortcut_warnings
from raamil.errors import InputError, listed
from raamil.images.facts import ImageFile, inspect_image
from raamil.images.feature_files import FeatureFileError
from raamil.parallel import Progress, in_threads


def audit(source: Source, progress: Progress | None = None) -> Cohort:
    """Read a labelled cohort. Problems are listed in the result, and never raised."""
    try:
        cohort = inspected(list_cohort(source), progress, source.slide_mpp)
    except InputError as error:
        return Cohort((), (str(error),))
    cohort = with_shared_people(_with_unlike_features(cohort))
    return replace(cohort, warnings=(*cohort.warnings, *shortcut_warnings(cohort.patients)))


def inspected(cohort: Cohort, progress: Progress | None = None, slide_mpp: float | None = None) -> Cohort:
    """The same patients with their ``images``. An unreadable file becomes its patient's problem."""

    def inspect(path: Path) -> ImageFile | InputError:
        try:
            return inspect_image(path, slide_mpp)
        except InputError as error:
            return error.with_traceback(None) if isinstance(error, FeatureFileError) else InputError(str(error))

    paths = list(dict.fromkeys(path for patient in cohort.patients for path in patient.paths))
    found = dict(zip(paths, in_threads(inspect, paths, progress), strict=True))
    patients = [_with_images(patient, [found[path] for path in patient.paths]) for patient in cohort.patients]
    return replace(cohort, patients=tuple(patients), warnings=(*cohort.warnings, *_doubts(patients)))


def _with_images(patient: Patient, results: list[ImageFile | InputError]) -> Patient:
    if not results:
        return patient
    images, problems = [], list(patient.problems)
    for result in results:
        if isinstance(result, ImageFile):
            images.append(result)
        else:
            kind = result.kind if isinstance(result, FeatureFileError) else ""
            problems.append(Problem(f'Patient "{patient.id}": {result}', kind))
    return replace(patient, images=tuple(images), problems=tuple(problems))


def _doubts(patients: list[Patient]) -> list[str]:
    images = [image for patient in patients for image in patient.images]
    warnings = []
    if blank := [image.path for image in images if image.blank]:
        what = "Files with one value in every feature" if images[0].kind == "features" else "Blank images"
        warnings.append(f"{what}, which are used as they are: {listed(blank)}. Remove any that are mistakes.")
    if masks := [image.path for image in images if image.mask_like]:
        warnings.append(f"Images of a few flat colours, as masks are: {listed(masks)}. Remove any that are masks.")
    if dark := [image.path for image in images if _nearly_black(image)]:
        warnings.append(
            f"Nearly black images: {listed(dark)}. If they hold 12- or 14-bit values in 16-bit files that do not "
            "say so, save them again scaled to the full range."
        )
    if repeats := [patient.id for patient in patients if len(set(patient.keys)) < len(patient.keys)]:
        warnings.append(f"Patients with the same image twice, which then counts twice: {listed(repeats)}.")
    return warnings


def _nearly_black(image: ImageFile) -> bool:
    has_picture = image.kind == "image" and not (image.blank or image.mask_like)
    return has_picture and (image.dark or max(image.colour) < 16)


def _with_unlike_features(cohort: Cohort) -> Cohort:
    """One model takes one extractor's features. A file that differs from most is its patient's problem."""
    files = [image for patient in cohort.patients for image in patient.images if image.kind == "features"]
    if not files:
        return cohort
    width = _commonest(files, lambda file: file.width)
    extractor = _commonest(files, lambda file: file.extractor.casefold())

    def problems(patient: Patient) -> list[str]:
        found = []
        for file in patient.images:
            start = f'Patient "{patient.id}": {file.path}'
            if file.width != width:
                found.append(
                    f"{start} has features of width {file.width}, and most files have {width}. "
                    "Extract them all with one encoder."
                )
            elif file.extractor and file.extractor.casefold() != extractor:
                found.append(
                    f'{start} is from the extractor "{file.extractor}", and most files are from "{extractor}". '
                    "Keep the files of one extractor."
                )
        return found

    patients = tuple(replace(p, problems=(*p.problems, *problems(p))) for p in cohort.patients)
    warnings = cohort.warnings
    unplaced = [file.path for file in files if not file.placed]
    if 0 < len(unplaced) < len(files):
        warnings += (f"Feature files with no coordinates, unlike the others: {listed(unplaced)}.",)
    return replace(cohort, patients=patients, warnings=warnings)


def _commonest(files: list[ImageFile], value: Callable[[ImageFile], object]) -> object:
    counts = Counter(filter(None, map(value, files)))
    return max(counts, key=counts.__getitem__, default=None)
