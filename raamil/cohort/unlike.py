"""Files that do not go with the cohort's others: slides at a false scale, and another encoder's features."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.listing import ENCODERS
from raamil.cohort.manifest import Manifest
from raamil.cohort.stated_split import folders_above
from raamil.errors import listed
from raamil.images.slides import MPP_AT_1X
from raamil.sources.feature_file import FeatureFile
from raamil.sources.whole_slide import WholeSlide

_TENFOLD = 8.5
"""Scanners of one power differ a little, so a misplaced decimal point is not exactly ten times off."""
_ONE_POWER = 1.5
_FOLDER_NAMES = (rf"(?i)(?<![a-z])(?:{ENCODERS})(?:[-_]?v?\d+)?(?![a-z])", r"^[\d.]+x_\d+px")
"""How a folder names an encoder, and a magnification."""
_FEWEST_FILES = 3
_ONE_ENCODER = "Extract them all with one encoder and magnification."

Value = TypeVar("Value")


def unlike_slides(manifest: Manifest) -> Iterator[Finding]:
    """Stain, glass, size and scanning power may differ freely."""
    slides = _of_kind(manifest, WholeSlide)
    usual = statistics.median_high([slide.mpp or 0 for _, slide in slides] or [0])
    unscaled_powers = {slide.power for _, slide in slides if not slide.states_mpp}
    for patient, slide in slides:
        start, mpp = f'Patient "{patient}": {slide.path}', slide.mpp or usual
        if slide.power and _ratio(mpp, MPP_AT_1X / slide.power) < _ONE_POWER:
            continue
        if slide.power and not slide.states_mpp and len(unscaled_powers) > 1:
            cause = f"{start} was scanned at {slide.power:g}x, which --slide-mpp {mpp:g} does not fit"
            fix = (
                "One pixel size cannot stand for scans of two powers. Leave --slide-mpp out, and each is read by "
                "its magnification. Export any that states none again with its pixel size, as QuPath can."
            )
            yield Finding(Kind.UNUSABLE, cause, fix, owner=patient)
        elif _ratio(mpp, usual) > _TENFOLD:
            cause = f"{start} has {mpp:.4g} microns a pixel, and the cohort's usual slide {usual:.4g}"
            fix = "One of the two is likely wrong. Export that slide again with its true pixel size, as QuPath can."
            yield Finding(Kind.UNUSABLE, cause, fix, owner=patient)


def with_unlike_features(manifest: Manifest) -> Manifest:
    files = _of_kind(manifest, FeatureFile)
    if not files:
        return manifest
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
        errors.append(Finding(Kind.UNUSABLE, f'Patient "{patient}": {file.path} {cause}', fix, owner=patient))
    if not errors and not manifest.literal:
        errors = list(_unlike_folders(manifest))[:1]
    manifest = manifest.noting(errors=errors)
    unplaced = [file.path for _, file in files if not file.placed]
    if 0 < len(unplaced) < len(files):
        return manifest.noting(
            Finding(Kind.NOTE, "Feature files with no coordinates, unlike the others", paths=unplaced)
        )
    return manifest


def _of_kind(manifest: Manifest, kind: type[Value]) -> list[tuple[str, Value]]:
    return [(name, row.source) for name, bag in manifest.bags.items() for row in bag if isinstance(row.source, kind)]


def _ratio(one: float, other: float) -> float:
    return max(one / other, other / one)


def _commonest(values: Iterable[Value]) -> Value | None:
    counts = Counter(filter(None, values))
    return max(counts, key=counts.__getitem__, default=None)


def _unlike_folders(manifest: Manifest) -> Iterator[Finding]:
    above = folders_above(manifest.patients)
    for pattern in _FOLDER_NAMES:
        matches = (re.search(pattern, name) for names in above.values() for name in names)
        folders = {match[0].lower(): match.string for match in matches if match}
        if len(folders) > 1:
            cause = (
                f"The folders {listed(sorted(folders.values()))} are named after different encoders or magnifications"
            )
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
