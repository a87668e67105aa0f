"""Opening every file of a cohort before any compute, and listing all that is wrong with them, or unlike the rest."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.layouts import list_cohort
from raamil.cohort.listing import ENCODERS
from raamil.cohort.manifest import Cohort, Manifest
from raamil.cohort.patients import Reading
from raamil.cohort.people import with_people
from raamil.cohort.shortcuts import shortcuts
from raamil.cohort.specimens import without_companions, without_normal_tissue
from raamil.cohort.stated_split import folders_above
from raamil.errors import InputError, listed
from raamil.images.slides import MPP_AT_1X
from raamil.parallel import Progress, in_threads
from raamil.sources.feature_file import FeatureFile
from raamil.sources.kinds import inspect_file
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.sources.whole_slide import WholeSlide

_TOO_FEW_BITS = (
    "If it holds 10-, 12- or 14-bit values in a 16-bit file that does not say so, save it again scaled to the full "
    "range. Otherwise remove it."
)
_TENFOLD = 8.5
"""Scanners of one power differ a little, so a misplaced decimal point is not exactly ten times off."""
_ONE_POWER = 1.5
_FOLDER_NAMES = (rf"(?i)(?<![a-z])(?:{ENCODERS})(?:[-_]?v?\d+)?(?![a-z])", r"^[\d.]+x_\d+px")
"""How a folder names an encoder, and a magnification."""
_FEWEST_FILES = 3
_ONE_ENCODER = "Extract them all with one encoder and magnification."

Value = TypeVar("Value")


def audit(reading: Reading, progress: Progress | None = None) -> Cohort:
    """Read a labelled cohort. Problems are listed in the result, and never raised."""
    try:
        listed_files = list_cohort(reading)
        # The checks ask who has the same label, which for a time or a value is nobody.
        manifest = inspected(listed_files.labelled(listed_files.strata), progress, reading.slide_mpp)
    except InputError as error:
        return Manifest(errors=[Finding.of_error(error)]).cohort()
    manifest = with_people(manifest.noting(errors=_unlike_features(manifest)))
    found = shortcuts(manifest.patients, but=manifest.outcome.read_from)
    manifest = manifest.noting(*found, errors=_unfit_to_learn_from(manifest))
    return manifest.labelled({p.id: p.label for p in listed_files.patients if p.label}).cohort()


def inspected(manifest: Manifest, progress: Progress | None = None, slide_mpp: float | None = None) -> Manifest:
    """With what each file holds, less what is no specimen. An unreadable file is its patient's problem."""
    manifest = without_normal_tissue(manifest)
    found = inspect_files([row.path for bag in manifest.bags.values() for row in bag], progress, slide_mpp)
    sources = {path: source for path, source in found.items() if isinstance(source, Source)}
    manifest = without_companions(manifest.filled(lambda row: replace(row, source=sources.get(row.path))))
    errors = []
    for patient, bag in manifest.bags.items():
        for row in bag:
            if isinstance(result := found[row.path], InputError):
                errors.append(Finding.of_error(result, patient))
            elif result.dark:
                errors.append(_unusable(patient, result, "is nearly black", _TOO_FEW_BITS))
    return manifest.noting(*_doubts(manifest), errors=[*errors, *_unlike_slides(manifest)])


def inspect_files(
    paths: list[Path], progress: Progress | None, slide_mpp: float | None
) -> dict[Path, Source | InputError]:
    def inspect(path: Path) -> Source | InputError:
        try:
            return inspect_file(path, slide_mpp)
        except InputError as error:
            error.__cause__ = error.__context__ = None  # Their tracebacks would keep what was read of the file.
            return error.with_traceback(None)

    paths = list(dict.fromkeys(paths))
    return dict(zip(paths, in_threads(inspect, paths, progress), strict=True))


def _doubts(manifest: Manifest) -> Iterator[Finding]:
    bags = {name: [row.source for row in bag if row.source] for name, bag in manifest.bags.items()}
    pictures = [source for bag in bags.values() for source in bag if isinstance(source, Picture) and not source.dark]
    if blank := [source.path for source in pictures if source.blank]:
        yield Finding(Kind.BLANK, "Blank images, which are used as they are", "Remove any mistakes.", paths=blank)
    if masks := [source.path for source in pictures if source.mask_like]:
        yield Finding(Kind.FLAT, "Images of a few flat colours, as masks are", "Remove any masks.", paths=masks)
    if repeats := [name for name, bag in bags.items() if len({source.key for source in bag}) < len(bag)]:
        yield Finding(Kind.REPEATED, "Patients with the same image twice, which then counts twice", patients=repeats)


def _unfit_to_learn_from(manifest: Manifest) -> Iterator[Finding]:
    """What a prediction flags through its status, and a study must not take for a patient."""
    sources = [source for patient in manifest.patients for source in patient.sources]
    if empty := [source.path for source in sources if source.blank and isinstance(source, FeatureFile)]:
        cause = "Files with one value in every feature, as when their extraction has failed"
        yield Finding(Kind.UNUSABLE, cause, "Extract them again, or remove them.", paths=empty)
    masks = {source.path for source in sources if source.mask_like and not source.dark}
    flat = [bag[0].path for bag in manifest.bags.values() if all(row.path in masks and not row.named for row in bag)]
    if 0 < len(flat) < len(manifest.bags) / 2:  # Where most are so, drawings or masks are what the cohort is about.
        fix = "Add their photographs, or remove those patients."
        yield Finding(Kind.LAYOUT, "Some patients have only masks", fix, paths=flat)


def _unlike_slides(manifest: Manifest) -> Iterator[Finding]:
    """Stain, glass, size and scanning power may differ freely."""
    slides = _of_kind(manifest, WholeSlide)
    usual = statistics.median_high([slide.mpp or 0 for _, slide in slides] or [0])
    unscaled_powers = {slide.power for _, slide in slides if not slide.states_mpp}
    for patient, slide in slides:
        mpp = slide.mpp or usual
        if slide.power and 1 / _ONE_POWER < mpp * slide.power / MPP_AT_1X < _ONE_POWER:
            continue
        if slide.power and not slide.states_mpp and len(unscaled_powers) > 1:
            cause = f"was scanned at {slide.power:g}x, which --slide-mpp {mpp:g} does not fit"
            fix = (
                "One pixel size cannot stand for scans of two powers. Leave --slide-mpp out, and each is read by "
                "its magnification. Export any that states none again with its pixel size, as QuPath can."
            )
            yield _unusable(patient, slide, cause, fix)
        elif not usual / _TENFOLD <= mpp <= usual * _TENFOLD:
            cause = f"has {mpp:.4g} microns a pixel, and the cohort's usual slide {usual:.4g}"
            fix = "One of the two is likely wrong. Export that slide again with its true pixel size, as QuPath can."
            yield _unusable(patient, slide, cause, fix)


def _unlike_features(manifest: Manifest) -> list[Finding]:
    files = _of_kind(manifest, FeatureFile)
    width = _commonest(file.width for _, file in files)
    extractor = _commonest(file.extractor.casefold() for _, file in files)
    tiling = _commonest(file.tiling for _, file in files)
    errors = []
    for patient, file in files:
        if file.position_columns:
            cause = f"has whole numbers in its columns {listed(file.position_columns)}, as coordinates are"
            fix = 'A model would learn from where a tile lies. Take those columns out, and save x and y as "coords".'
        elif file.tiling and file.tiling != tiling:
            cause = f"is from tiles of {file.tiling}, and most files are from tiles of {tiling}"
            fix = "Extract them all at one magnification and tile size."
        elif file.width != width:
            cause, fix = f"has features of width {file.width}, and most files have {width}", _ONE_ENCODER
        elif file.extractor and file.extractor.casefold() != extractor:
            cause = f'is from the extractor "{file.extractor}", and most files are from "{extractor}"'
            fix = "Keep the files of one extractor."
        else:
            continue
        errors.append(_unusable(patient, file, cause, fix))
    return errors if errors or manifest.literal or not files else list(_unlike_folders(manifest))[:1]


def _unusable(patient: str, source: Source, cause: str, fix: str) -> Finding:
    return Finding(Kind.UNUSABLE, f'Patient "{patient}": {source.path} {cause}', fix, owner=patient)


def _of_kind(manifest: Manifest, kind: type[Value]) -> list[tuple[str, Value]]:
    return [(name, row.source) for name, bag in manifest.bags.items() for row in bag if isinstance(row.source, kind)]


def _commonest(values: Iterable[Value]) -> Value | None:
    counts = Counter(filter(None, values))
    return max(counts, key=counts.__getitem__, default=None)


def _unlike_folders(manifest: Manifest) -> Iterator[Finding]:
    above = folders_above(manifest.patients)
    for pattern in _FOLDER_NAMES:
        matches = (re.search(pattern, name) for names in above.values() for name in names)
        folders = {match[0].lower(): match.string for match in matches if match}
        if len(folders) > 1:
            names = listed(sorted(folders.values()))
            cause = f"The folders {names} are named after different encoders or magnifications"
            yield Finding(Kind.LAYOUT, cause, _ONE_ENCODER)
    by_folder = defaultdict(list)
    for patient, file in _of_kind(manifest, FeatureFile):
        by_folder["/".join(name for name in above[patient] if name in file.path.parts) or "."].append(file.centre)
    centres = {folder: np.array(found) for folder, found in by_folder.items() if len(found) >= _FEWEST_FILES}
    main = max(centres, key=lambda folder: len(centres[folder]), default="")
    for folder in sorted(centres.keys() - {main}):
        if _of_two_encoders(centres[main], centres[folder]):
            cause = f"The features in the folders {main} and {folder} are as unlike as those of two encoders"
            yield Finding(Kind.LAYOUT, cause, _ONE_ENCODER)


def _of_two_encoders(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """An encoder gives each file's mean features a pattern, which a diagnosis or a laboratory only shifts."""
    if min(ours.std(axis=1).min(), theirs.std(axis=1).min()) == 0:
        return False
    within = min(np.median(np.corrcoef(files[:200])[np.triu_indices(len(files[:200]), 1)]) for files in (ours, theirs))
    one, other = ours.mean(axis=0), theirs.mean(axis=0)
    return bool(within > 0.8 and np.var(one - other) > (np.var(one) + np.var(other)) / 2)
