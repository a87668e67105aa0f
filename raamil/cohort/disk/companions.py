"""Pictures that lie among specimens and are none: raamil's own output, masks, thumbnails and label photographs."""

import re
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

from raamil.cohort.disk.strangers import first_bytes
from raamil.cohort.words import words_in
from raamil.images import feature_files
from raamil.images.decoding import SUFFIXES
from raamil.images.likeness import near_copies
from raamil.sources.source import Source

_SIGNATURE = b"tEXtSoftware\0raamil"
_REGIONS_HEADER = b"region,image,left,top,right,bottom,attention"
_MAP = re.compile(r"\d{3,}-(.*)\.png", re.DOTALL)
_MAP_EXTRAS = re.compile(r"scale\.png|region-\d+\.png")
_PLAIN_WORDS = {"mask", "groundtruth", "overlay", "heatmap", "thumb", "thumbnail", "preview"}
_SLIDE_WORDS = {"overview", "macro", "label"}
_ARRAY_WORDS = {"mask", "coord", "coordinate", "thumbnail"}
"""Of the arrays that a script saves beside a slide's features."""
_DOUBTFUL_WORDS = {"seg", "segmentation", "gt", "annotation", *_SLIDE_WORDS}
"""Specimens are called these too: ``seg`` is a segmented neutrophil, and ``macro`` a macrophage."""


def own_output(files: Sequence[Path]) -> set[Path]:
    """Which of one folder's files raamil drew.

    Its PNGs name it as their software. Those of raamil 0.1 do not, and are known by their names in a folder of
    heatmaps: the map of ``field.jpg`` is ``001-field.png``.
    """
    own = {file for file in files if file.suffix == ".png" and _SIGNATURE in first_bytes(file, 4096)}
    by_name = {file.name: file for file in files}
    has_table = "regions.csv" in by_name and first_bytes(by_name["regions.csv"]).startswith(_REGIONS_HEADER)
    if not has_table and not by_name.keys() >= {"scale.png", "region-1.png"}:
        return own
    all_stamped = by_name.get("scale.png") in own
    stems = {file.stem[:60] for file in files}
    originals = {file: match[1] for file in files if (match := _MAP.fullmatch(file.name))}
    mapped = set(originals.values())
    for file, original in originals.items():
        # A map's original may lie elsewhere. A file that has a map of its own is a specimen with a number in front.
        if original in stems or not (all_stamped or file.stem[:60] in mapped):
            own.add(file)
    return own | {file for file in files if _MAP_EXTRAS.fullmatch(file.name)}


def companions_by_name(bag: Sequence[Path]) -> list[Path]:
    """The files of one bag whose names leave no doubt that they only go with a specimen. A bag is never emptied."""
    if len(bag) < 2:
        return []
    if all(path.suffix.lower() in feature_files.SUFFIXES for path in bag):
        arrays = [path for path, words in telling_words(bag, _ARRAY_WORDS).items() if words]
        return arrays if len(arrays) < len(bag) else []
    words = telling_words(bag)
    slides = tuple(f"{path.stem}{mark}" for path in bag if path.suffix.lower() not in SUFFIXES for mark in "._-")
    stems = {path.stem for path in bag}

    def is_companion(path: Path) -> bool:
        if words[path] & _PLAIN_WORDS or path.name.startswith(slides):
            return True
        last = "".join(words_in(path.stem)[-1:])
        follows_a_specimen = path.stem[: -len(last)].rstrip("._- ") in stems  # As 1_seg.png beside 1.png.
        return last in words[path] and (last in _SLIDE_WORDS or follows_a_specimen)

    found = [path for path in bag if path.suffix.lower() in SUFFIXES and is_companion(path)]
    return found if len(found) < len(bag) else []


def companions_by_content(bag: Sequence[Source]) -> list[Path]:
    """The masks of one bag under any name, and the pictures whose content bears out a doubtful name."""
    photographs = [source for source in bag if not source.mask_like]
    if len(bag) < 2 or all(source.blank for source in photographs):
        return []
    words = telling_words([source.path for source in photographs])
    plain = [source for source in photographs if not words[source.path]]
    doubtful = [source for source in photographs if words[source.path] and source.is_field and plain]
    redrawn = {one for one, _ in near_copies([each.likeness for each in doubtful], [each.likeness for each in plain])}
    stained, sizes = not any(source.grey for source in plain), {source.size for source in plain}
    found = [source.path for source in bag if source.mask_like]
    for number, source in enumerate(doubtful):
        shows_the_slide = words[source.path] & _SLIDE_WORDS and len(sizes) == 1 and source.size not in sizes
        if number in redrawn or (source.grey and stained) or shows_the_slide:
            found.append(source.path)
    return found


def telling_words(bag: Sequence[Path], among: set[str] = _PLAIN_WORDS | _DOUBTFUL_WORDS) -> dict[Path, set[str]]:
    """The words for a companion in each file's name and folders. One that the whole bag shares tells none apart."""
    shared = len(commonpath([str(path.absolute().parent) for path in bag]))
    words = {path: {word.removesuffix("s") for word in words_in(str(path.absolute())[shared:])} for path in bag}
    telling = among - set.intersection(*words.values())
    return {path: own & telling for path, own in words.items()}
