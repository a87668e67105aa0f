"""Pictures that lie among specimens and are none: raamil's own output, masks, thumbnails and label photographs."""

import re
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

from raamil.images.decoding import SUFFIXES

_STAMP = b"tEXtSoftware\0raamil"
_MAP = re.compile(r"\d{3,}-(.*)\.png", re.DOTALL)
_MAP_EXTRAS = re.compile(r"scale\.png|region-\d+\.png")
_COMPANION_WORDS = {
    "mask", "seg", "segmentation", "gt", "groundtruth", "annotation", "overlay", "heatmap",
    "thumb", "thumbnail", "preview", "overview", "macro", "label",
}  # fmt: skip


def own_output(files: Sequence[Path]) -> set[Path]:
    """Which of one folder's files raamil drew.

    Its PNGs name it as their software. Those of raamil 0.1 do not, and are known by their names in a folder of
    heatmaps: the map of ``field.jpg`` is ``001-field.png``.
    """
    own = {file for file in files if file.suffix == ".png" and _STAMP in _start_of(file)}
    by_name = {file.name: file for file in files}
    has_table = "regions.csv" in by_name and _start_of(by_name["regions.csv"]).startswith(b"region,image,left,")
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


def companions(bag: Sequence[Path]) -> list[Path]:
    """The pictures of one bag whose name or folder says that they go with a specimen, or that are a slide's own.

    A word that all of the bag's files share tells none apart, so a bag is never emptied.
    """
    if len(bag) < 2:
        return []
    shared = len(commonpath([str(path.absolute().parent) for path in bag]))
    words = {path: _companion_words(str(path.absolute())[shared:]) for path in bag}
    common = set.intersection(*words.values())
    slides = tuple(f"{path.stem}{mark}" for path in bag if path.suffix.lower() not in SUFFIXES for mark in "._-")
    pictures = [path for path in bag if path.suffix.lower() in SUFFIXES]
    found = [path for path in pictures if words[path] - common or path.name.startswith(slides)]
    return found if len(found) < len(bag) else []


def _companion_words(text: str) -> set[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
    return {word.lower().removesuffix("s") for word in words} & _COMPANION_WORDS


def _start_of(file: Path) -> bytes:
    if not file.is_file():
        return b""
    try:
        with file.open("rb") as opened:
            return opened.read(4096)
    except OSError:  # The audit names it.
        return b""
