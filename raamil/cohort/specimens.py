"""Files that lie among a patient's specimens and are none. A name alone leaves nothing out, and is asked about."""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path

from raamil.cohort.findings import Finding, Kind
from raamil.cohort.manifest import Manifest, Row, Why
from raamil.images.likeness import near_copies
from raamil.sources.feature_file import FeatureFile
from raamil.sources.picture import Picture
from raamil.tables.values import words_in

_PLAIN_WORDS = {"mask", "groundtruth", "overlay", "heatmap", "thumbnail"}
_SLIDE_WORDS = {"overview", "macro", "label", "thumb", "thumbnail", "preview"}
_WORDS = _PLAIN_WORDS | _SLIDE_WORDS | {"seg", "segmentation", "gt", "annotation"}
"""Specimens are called some of these too: ``seg`` is a segmented neutrophil, as ``macro`` is a macrophage."""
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
        companions, doubtful = _companion_pictures(bag, words)
        others += [*companions, *_arrays_beside_features(bag, words)]
        if doubtful and not manifest.literal:
            cause = f'Patient "{patient}" has files that are named like masks, thumbnails or photographs of a label'
            fix = "If they are, move them away. If they are specimens, rename them."
            questions.append(Finding(Kind.LAYOUT, cause, fix, paths=doubtful, owner=patient))
    manifest = _without(manifest, masks, Why.MASK, "they are masks")
    manifest = _without(manifest, others, Why.NO_SPECIMEN, "they are thumbnails, overlays, coordinates or the like")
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
        normal = [row for row in bag if types[row.path] == ["1"] and not row.named]
        label = bag[0].label
        if name in with_tumour:
            aside += normal
        elif normal and label and tumours[label] > sizes[label] / 2:
            cause = f'Patient "{name}" is labelled {label}, and by their barcodes has only normal tissue'
            fix = "Add a slide of their tumour, or remove the patient."
            errors.append(Finding(Kind.LAYOUT, cause, fix, paths=[row.path for row in normal], owner=name))
    reason = "their barcodes say that they show normal tissue, and not the patient's tumour"
    return _without(manifest, aside, Why.NORMAL_TISSUE, reason).noting(errors=errors)


def _without(manifest: Manifest, rows: Sequence[Row], why: Why, reason: str) -> Manifest:
    if not (paths := {row.path for row in rows if not row.named}):
        return manifest
    kind = Kind.NOTE if why is Why.NORMAL_TISSUE else Kind.NO_SPECIMEN
    note = Finding(kind, f"Left out, since {reason}", _TO_KEEP, paths=sorted(paths))
    return manifest.without(lambda row: row.path in paths, why).noting(note)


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


def _companion_pictures(bag: Sequence[Row], words: dict[Path, set[str]]) -> tuple[list[Row], list[Path]]:
    """Those whose pixels, size or slide bear out a companion's name; and those that only have such a name."""
    sources = {row.path: row.source for row in bag if row.source and not row.source.mask_like}
    specimens = [source for path, source in sources.items() if not words[path] & _WORDS]
    slides = [path for path, source in sources.items() if not isinstance(source, Picture)]
    of_slides = tuple(f"{path.stem}{mark}" for path in slides for mark in "._-")
    sizes = {specimen.size for specimen in specimens if isinstance(specimen, Picture)}
    stems = {row.path.stem for row in bag}
    found, doubtful = [], []
    for row in bag:
        if not isinstance(picture := sources.get(row.path), Picture):
            continue
        is_borne_out = row.path.name.startswith(of_slides)
        if words[row.path] & _WORDS and specimens:
            redrawn = list(near_copies([picture.likeness], [specimen.likeness for specimen in specimens]))
            grey = picture.grey and not any(specimen.grey for specimen in specimens)
            shows_the_slide = words[row.path] & _SLIDE_WORDS and len(sizes) <= 1 and picture.size not in sizes
            is_borne_out |= bool(redrawn or grey or shows_the_slide)
        last = "".join(words_in(row.path.stem)[-1:])
        follows_a_specimen = row.path.stem[: -len(last)].rstrip("._- ") in stems  # As 1_seg.png beside 1.png.
        endings = _WORDS if follows_a_specimen else {"label", "overview"}
        if is_borne_out:
            found.append(row)
        elif words[row.path] & (_PLAIN_WORDS | ({last} & endings)) and not row.named:
            doubtful.append(row.path)
    return found, doubtful
