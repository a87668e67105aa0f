"""Files that lie among a patient's specimens and are none. A name alone leaves nothing out, and is asked about."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from os.path import commonpath
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Manifest, Row, Why
from raamil.images.likeness import near_copies
from raamil.sources.feature_file import FeatureFile
from raamil.sources.picture import Picture
from raamil.sources.source import Source
from raamil.tables.values import words_in

_PLAIN_WORDS = {"mask", "groundtruth", "overlay", "heatmap", "thumbnail"}
_SLIDE_WORDS = {"overview", "macro", "label", "thumb", "thumbnail", "preview"}
_DOUBTFUL_WORDS = {"seg", "segmentation", "gt", "annotation"}
"""Specimens are called these too: ``seg`` is a segmented neutrophil, as ``macro`` is a macrophage."""
_ARRAY_WORDS = {"mask", "coord", "coordinate", "position", "pos", "location", "thumbnail"}
_MOST_COORDINATES = 4
_SAMPLE_TYPE = re.compile(r"(?:TCGA-\w\w-\w{4}|TARGET-\d\d-\w{6})-([01])\d(?!\d)", re.IGNORECASE)
"""In a sample's barcode, the types 01 to 09 are tumours, and 10 to 19 normal tissue."""
_TO_KEEP = "To keep one, write yes for it in the manifest's column use."


def without_companions(manifest: Manifest) -> Manifest:
    """For a manifest whose files have been read. A bag is never emptied, and a file that the user named stays."""
    masks, others, questions = [], [], []
    for patient, bag in manifest.bags.items():
        if len(bag) < 2 or all(row.named for row in bag):
            continue
        photographs = [row.source for row in bag if row.source and not row.source.mask_like and not row.source.blank]
        masks += [row for row in bag if row.source and row.source.mask_like and photographs]
        words = _distinctive_words([row.path for row in bag])
        found = [*_arrays_beside_features(bag, words), *_pictures_of_a_slide(bag), *_borne_out(bag, words)]
        others += [row for row in found if not (row.source and row.source.mask_like)]
        if not manifest.literal and (doubtful := _only_named_so(bag, words, {*(row.path for row in found)})):
            cause = f'Patient "{patient}" has files that are named like masks, thumbnails or photographs of a label'
            fix = "If they are, move them away. If they are specimens, rename them."
            questions.append(Finding(Kind.LAYOUT, cause, fix, paths=doubtful, owner=patient))
    for rows, why, cause in (
        (masks, Why.MASK, "Left out, since they are masks"),
        (others, Why.NO_SPECIMEN, "Left out, since they are thumbnails, overlays, coordinates or the like"),
    ):
        paths = {row.path for row in rows if not row.named}
        manifest = manifest.without(paths, why, Finding(Kind.NO_SPECIMEN, cause, _TO_KEEP))
    return manifest.noting(errors=questions)


def without_normal_tissue(manifest: Manifest) -> Manifest:
    """Slides of normal tissue must not take the diagnosis of a tumour. Where they are a class, they stay."""
    types = {row.path: _SAMPLE_TYPE.findall(str(row.path))[-1:] for row in manifest.rows}
    if ["1"] not in types.values():
        return manifest
    with_tumour = {name for name, bag in manifest.bags.items() if any(types[row.path] == ["0"] for row in bag)}
    sizes = Counter(bag[0].label for bag in manifest.bags.values())
    tumours = Counter(manifest.bags[name][0].label for name in with_tumour)
    aside, errors = [], []
    for name, bag in manifest.bags.items():
        normal, label = [row.path for row in bag if types[row.path] == ["1"] and not row.named], bag[0].label
        if name in with_tumour:
            aside += normal
        elif normal and label and tumours[label] > sizes[label] / 2:
            cause = f'Patient "{name}" is labelled {label}, and by their barcodes has only normal tissue'
            fix = "Add a slide of their tumour, or remove the patient."
            errors.append(Finding(Kind.LAYOUT, cause, fix, paths=normal, owner=name))
    cause = "Left out, since their barcodes say that they show normal tissue, and not the patient's tumour"
    return manifest.without(aside, Why.NORMAL_TISSUE, Finding(Kind.NOTE, cause, _TO_KEEP)).noting(errors=errors)


def _distinctive_words(bag: Sequence[Path]) -> dict[Path, set[str]]:
    """The words in each file's name and folders. One that the whole bag shares tells none apart."""
    shared = len(commonpath([str(path.absolute().parent) for path in bag]))
    words = {path: {word.removesuffix("s") for word in words_in(str(path.absolute())[shared:])} for path in bag}
    common = set.intersection(*words.values())
    return {path: found - common for path, found in words.items()}


def _arrays_beside_features(bag: Sequence[Row], words: dict[Path, set[str]]) -> list[Row]:
    """A script's masks and coordinates, which do not have the features' width."""
    widths = {row.path: row.source.width for row in bag if isinstance(row.source, FeatureFile)}
    named = {row.path for row in bag if words[row.path] & _ARRAY_WORDS}
    usual = {width for path, width in widths.items() if path not in named and width > _MOST_COORDINATES}
    narrow = {path for path, width in widths.items() if width <= _MOST_COORDINATES}
    return [row for row in bag if usual and row.path in named | narrow and widths.get(row.path) not in usual]


def _pictures_of_a_slide(bag: Sequence[Row]) -> list[Row]:
    """Those that bear the name of a whole slide beside them."""
    slides = [row.path for row in bag if row.source and not isinstance(row.source, Picture)]
    starts = tuple(f"{path.stem}{mark}" for path in slides for mark in "._-")
    return [row for row in bag if isinstance(row.source, Picture) and row.path.name.startswith(starts)]


def _borne_out(bag: Sequence[Row], words: dict[Path, set[str]]) -> Iterator[Row]:
    """Pictures with a companion's name, that are a specimen redrawn, or grey among stained ones, or of another size."""
    pictures = [row for row in bag if row.source and not row.source.mask_like]
    named = [row for row in pictures if words[row.path] & (_PLAIN_WORDS | _SLIDE_WORDS | _DOUBTFUL_WORDS)]
    others: list[Source] = [row.source for row in pictures if row.source and row not in named]
    for row in named if others else ():
        assert row.source is not None
        redrawn = near_copies([row.source.likeness], [other.likeness for other in others])
        grey = row.source.grey and not any(other.grey for other in others)
        sizes = {other.size for other in others if isinstance(other, Picture)}
        shows_the_slide = words[row.path] & _SLIDE_WORDS and len(sizes) <= 1 and row.source.size not in sizes
        if isinstance(row.source, Picture) and (list(redrawn) or grey or shows_the_slide):
            yield row


def _only_named_so(bag: Sequence[Row], words: dict[Path, set[str]], found: set[Path]) -> list[Path]:
    stems = {row.path.stem for row in bag}
    doubtful = []
    for row in bag:
        if row.named or row.path in found or not isinstance(row.source, Picture) or row.source.mask_like:
            continue
        last = "".join(words_in(row.path.stem)[-1:])
        follows_a_specimen = row.path.stem[: -len(last)].rstrip("._- ") in stems  # As 1_seg.png beside 1.png.
        endings = {"label", "overview", *(_SLIDE_WORDS | _DOUBTFUL_WORDS if follows_a_specimen else ())}
        if words[row.path] & (_PLAIN_WORDS | ({last} & endings)):
            doubtful.append(row.path)
    return doubtful
