"""A folder's specimens as a tree, without litter, raamil's own output, or the parts of a slide."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from raamil.cohort.disk.companions import own_output
from raamil.cohort.disk.strangers import first_bytes, is_stranger
from raamil.errors import InputError, listed
from raamil.images import decoding, dicom, slide_files
from raamil.sources.kinds import source_at, suffixes

PICTURES, FEATURES = suffixes(pixels=True), suffixes(pixels=False)
MAX_DEPTH = 64

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r", "mlruns"}
# The folders in which CLAM, TRIDENT and STAMP put features. They say nothing about patients or classes.
_TOOL_FOLDER = re.compile(r"pt_files|h5_files|features(_.+)?|[\d.]+x_\d+px_\d+px_overlap|[a-z][\w.-]+-[0-9a-f]{8}")
_NOT_BAGS = {"patches", "masks", "stitches"}


@dataclass(frozen=True)
class Folder:
    path: Path
    files: tuple[Path, ...] = ()
    folders: tuple["Folder", ...] = ()

    @property
    def name(self) -> str:
        return name_of(self.path)

    @cached_property
    def all_files(self) -> list[Path]:
        """At any depth, in order."""
        return sorted([*self.files, *(path for folder in self.folders for path in folder.all_files)])

    @property
    def content(self) -> "Folder":
        """The ``images`` folder where there is one, and otherwise this."""
        return next((folder for folder in self.folders if folder.name.lower() == "images"), self)

    def levels(self) -> Iterator[list["Folder"]]:
        """This folder, then the folders in it, and so on down. An ``images`` folder is no level."""
        level = [self]
        while level:
            yield level
            level = [folder.content for parent in level for folder in parent.folders]


class Scanner:
    """Lists pictures and slides, or else feature files. Links are followed, except back up the tree."""

    def __init__(self, features: bool) -> None:
        self.features = features
        self.suffixes = FEATURES if features else PICTURES
        self.own_output: list[Path] = []
        """What was passed over as raamil's own."""
        self.strangers: list[Path] = []
        """What was passed over, and may be a specimen."""
        self.saw_other_kind = False
        """Whether feature files were passed over in a search for pictures."""

    def scan(self, path: Path) -> Folder:
        return self._scan(path, frozenset(), 0) or Folder(path)

    def _scan(self, path: Path, above: frozenset[Path], depth: int) -> Folder | None:
        """``None`` where a folder is no part of the cohort. An empty one may be a patient's, and is kept."""
        real = path.resolve()
        if real in above:
            return None
        if depth > MAX_DEPTH:
            raise InputError(f"{path} lies over {MAX_DEPTH} folders deep. Move the images further up.")
        files: list[Path] = []
        subfolders: list[Path] = []
        for entry in entries(path):
            (subfolders if entry.is_dir() and entry.suffix.lower() != ".zarr" else files).append(entry)
        self.saw_other_kind |= not self.features and any(file.suffix.lower() in FEATURES for file in files)
        own = own_output(files)
        self.own_output += sorted(own)
        readable, unread = list[Path](), list[Path]()
        for file in (file for file in files if file not in own):
            (readable if self._is_specimen(file) else unread).append(file)
        self.strangers += [file for file in unread if is_stranger(file, among_features=self.features)]
        specimens = _whole_slides(readable)
        mirax_data = {file.with_suffix("") for file in files if file.suffix.lower() == ".mrxs"}
        wanted = [folder for folder in subfolders if folder not in mirax_data]
        scanned = [self._scan(folder, above | {real, real.parent}, depth + 1) for folder in wanted]
        folders = [folder for folder in scanned if folder is not None]
        if not specimens and not folders and (own or wanted):
            return None
        folder = Folder(path, tuple(specimens), tuple(folders))
        return _without_tool_folders(folder) if self.features else folder

    def _is_specimen(self, file: Path) -> bool:
        """A link to nowhere counts too: it may be a slide on a drive that is not mounted."""
        if file.suffix.lower() in self.suffixes or (file.is_symlink() and not file.exists()):
            return True
        if self.features or not is_stranger(file, among_features=False):
            return False
        return first_bytes(file).startswith(decoding.SIGNATURES) or dicom.is_dicom(file)


def entries(folder: Path) -> list[Path]:
    """A folder's contents in order, without system litter."""
    try:
        found = sorted(folder.iterdir(), key=lambda path: path.name)
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}). Check the path.") from None
    return [path for path in found if not path.name.startswith((".", "~$")) and path.name.lower() not in _LITTER]


def image_root(data: Path) -> Path:
    """The ``images`` folder where there is one, and otherwise the cohort's folder."""
    return next((path for path in entries(data) if path.name.lower() == "images" and path.is_dir()), data)


def name_of(path: Path) -> str:
    """A file's name as a table would spell it: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", path.name.encode(errors="backslashreplace").decode())


def without_suffix(name: str) -> str:
    """Only a specimen's suffix is taken off: slides' names hold dots."""
    stem, dot, suffix = name.rpartition(".")
    is_suffix = stem and (dot + suffix.lower() in PICTURES or dot + suffix.lower() in FEATURES)
    return without_suffix(stem.removesuffix(".ome")) if is_suffix else name


def stem_of(path: Path) -> str:
    return without_suffix(name_of(path))


def stands_alone(path: Path) -> bool:
    """Whether a file is a whole slide, as pixels or as features, and not one field of many."""
    if path.suffix.lower() in slide_files.TIFF_SUFFIXES and slide_files.lacks_directory(path):
        return True  # It may have been one, and its patient must not drop out of the cohort unnoticed.
    return not source_at(path).is_field


def _whole_slides(files: list[Path]) -> list[Path]:
    """One file for each slide that is stored as several."""
    hamamatsu = tuple(file.stem for file in files if file.suffix.lower() in (".vms", ".vmu"))
    kept, series = [], set()
    for file in files:
        suffix = file.suffix.lower()
        if (suffix == ".dcm" or suffix not in PICTURES) and dicom.is_dicom(file):
            identity = dicom.series_of(file)
            if identity in series:
                continue
            series.add(identity)
        if not (suffix == ".jpg" and file.name.startswith(hamamatsu)):
            kept.append(file)
    return kept


def _without_tool_folders(folder: Folder) -> Folder:
    """Lift feature files out of a tool's folders, each slide once. The .h5 wins, since it has coordinates."""
    filled = [inner for inner in folder.folders if inner.all_files]
    lifted = [inner for inner in filled if _TOOL_FOLDER.fullmatch(inner.name) and not inner.name[-8:].isdigit()]
    others = [inner for inner in filled if inner not in lifted and inner.name not in _NOT_BAGS]
    if lifted:
        others = [inner for inner in others if not inner.name.startswith("slide_features_")]
    rivals = [inner for inner in lifted if inner.name not in ("pt_files", "h5_files")]
    if len(rivals) > 1 and {*map(stem_of, rivals[0].files)} & {*map(stem_of, rivals[1].files)}:
        raise InputError(
            f"{folder.path} holds the same slides' features more than once: {listed(inner.name for inner in rivals)}. "
            "Give --features one of those folders."
        )
    files = [*folder.files, *(file for inner in lifted for file in inner.files)]
    by_slide: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: file.suffix.lower() not in (".h5", ".hdf5")):
        by_slide.setdefault(stem_of(file), file)
    others += [below for inner in lifted for below in inner.folders]
    return Folder(folder.path, tuple(sorted(by_slide.values())), tuple(others))
