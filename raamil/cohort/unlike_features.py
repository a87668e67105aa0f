"""One model takes one encoder's features. These are the signs that a cohort holds those of two."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from raamil.cohort.findings import Finding
from raamil.cohort.patients import Cohort, Patient
from raamil.cohort.split_statements import folders_above
from raamil.cohort.words import side_named
from raamil.errors import listed
from raamil.sources.feature_file import FeatureFile
from raamil.tables.categories import class_key

_ENCODER_FOLDER = re.compile(r"(?:features|feats)[_-](.+)|([a-z][\w.-]+)-(?!\d{8})[0-9a-f]{8}|([\d.]+x_\d+px)_.*")
"""As TRIDENT and STAMP name the folder of one encoder, or of one magnification."""
_A_PORTION = re.compile(r"(batch|part|site|cent(er|re)|fold|set)?[_-]?\d+|(batch|part|site|cent(er|re))[_-]?[a-z]")
_FEWEST_FILES = 3
_FIX = "Extract them all with one encoder and magnification. If they are, move the files into one folder."

Value = TypeVar("Value")


def with_unlike_features(cohort: Cohort) -> Cohort:
    """A file that differs from most is its patient's problem. Folders that differ are the cohort's."""
    files = [file for patient in cohort.patients for file in feature_files(patient)]
    if not files:
        return cohort
    width = _commonest(file.width for file in files)
    extractor = _commonest(file.extractor.casefold() for file in files)
    tiling = _commonest(file.tiling for file in files)

    def problems(patient: Patient) -> Iterator[Finding]:
        for file in feature_files(patient):
            start = f'Patient "{patient.id}": {file.path}'
            if file.position_columns:
                cause = f"{start} has whole numbers in its columns {listed(file.position_columns)}, as coordinates are"
                fix = (
                    'A model would learn from where a tile lies. Take those columns out, and save x and y as "coords".'
                )
                yield Finding("coordinates as features", cause, fix)
            elif file.tiling and file.tiling != tiling:
                cause = f"{start} is from tiles of {file.tiling}, and most files are from tiles of {tiling}"
                yield Finding("other magnification", cause, "Extract them all at one magnification and tile size.")
            elif file.width != width:
                cause = f"{start} has features of width {file.width}, and most files have {width}"
                yield Finding("other width", cause, "Extract them all with one encoder.")
            elif file.extractor and file.extractor.casefold() != extractor:
                cause = f'{start} is from the extractor "{file.extractor}", and most files are from "{extractor}"'
                yield Finding("other extractor", cause, "Keep the files of one extractor.")

    patients = tuple(replace(p, problems=(*p.problems, *problems(p))) for p in cohort.patients)
    cohort = replace(cohort, patients=patients)
    if all(file.width == width for file in files):
        cohort = cohort.noting(faults=_unlike_folders(cohort)[:1])
    unplaced = [file.path for file in files if not file.placed]
    if 0 < len(unplaced) < len(files):
        cause = "Feature files with no coordinates, unlike the others"
        return cohort.noting(Finding("some without coordinates", cause, paths=unplaced))
    return cohort


def feature_files(patient: Patient) -> list[FeatureFile]:
    return [source for source in patient.sources if isinstance(source, FeatureFile)]


def _commonest(values: Iterable[Value]) -> Value | None:
    counts = Counter(filter(None, values))
    return max(counts, key=counts.__getitem__, default=None)


def _unlike_folders(cohort: Cohort) -> list[Finding]:
    above = folders_above(cohort.patients)
    by_folder = defaultdict(list)
    for patient in cohort.patients:
        for source in feature_files(patient):
            names = [name for name in above[patient.id] if name in source.path.parts]
            by_folder["/".join(names) or "."].append(source)
    names = sorted({name for own in above.values() for name in own})
    return [*_by_name(names, set(map(class_key, cohort.classes))), *_by_content(by_folder)]


def _by_name(folders: Sequence[str], classes: set[str]) -> Iterator[Finding]:
    kinds: dict[int | None, dict[str, str]] = defaultdict(dict)
    for folder in folders:
        if match := _ENCODER_FOLDER.fullmatch(folder):
            name = match[match.lastindex or 0]
            if not (side_named(name) or class_key(name) in classes or _A_PORTION.fullmatch(name.lower())):
                kinds[match.lastindex == 3][name] = folder
    for named in kinds.values():
        if len(named) > 1:
            cause = f"The folders {listed(named.values())} are named after different encoders or magnifications"
            yield Finding("two encoders", cause, _FIX)


def _by_content(by_folder: dict[str, list[FeatureFile]]) -> Iterator[Finding]:
    """Each encoder gives its features their own usual values, which a diagnosis or a laboratory only shifts."""
    large = {folder: files for folder, files in by_folder.items() if len(files) >= _FEWEST_FILES}
    centres = {folder: np.array([file.centre for file in files]) for folder, files in large.items()}
    main = max(large, key=lambda folder: len(large[folder]), default="")
    for folder in large.keys() - {main}:
        ours, theirs = centres[main], centres[folder]
        within_files = np.median([file.spread for file in (*large[main], *large[folder])])
        spread = np.sqrt(within_files**2 + (ours.var(axis=0) + theirs.var(axis=0)) / 2)
        one, other = ours.mean(axis=0), theirs.mean(axis=0)
        most_features_differ = np.mean(np.abs(one - other) > spread / 2) > 0.5
        # A shift that all features share leaves their pattern as it was.
        patterns_differ = np.std(one - other) ** 2 > (np.var(one) + np.var(other) + np.mean(spread) ** 2 / 2) / 2
        if most_features_differ and patterns_differ:
            cause = f"The features in the folders {main} and {folder} are as unlike as those of two encoders"
            yield Finding("two encoders", cause, _FIX)
