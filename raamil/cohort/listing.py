"""Listing the files in a cohort's folder. No image is decoded here."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from raamil.cohort.ids import name_of, stem_of
from raamil.cohort.manifest import Why
from raamil.errors import InputError, listed
from raamil.images import decoding, dicom, slide_files
from raamil.images.foreign_formats import is_zarr
from raamil.sources.kinds import source_at, suffixes
from raamil.sources.picture import Picture
from raamil.tables import spreadsheets

MAX_DEPTH = 64
ENCODERS = (
    "uni|conch|ctranspath|virchow|gigapath|optimus|phikon|resnet|dino|kaiko|lunit|musk|plip|mstar|hibou|midnight|"
    "chief|retccl|hipt|keep|gpfm|ticon"
)
"""As the names of TRIDENT's and STAMP's folders have them."""

_TOOL_FOLDER = re.compile(
    rf"pt_files|h5_files|features(_.+)?|[\d.]+x_\d+px_\d+px_overlap|([a-z]+-)*({ENCODERS})[\w.-]*-[0-9a-f]{{8}}"
)
_MOST_UNKNOWN_TOOLS = 5
"""More folders side by side than this, such as features_3fa2 and so on, are patients' and not encoders'."""
_BESIDE_FEATURES = re.compile(r"patches|masks|stitches")
_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r", "mlruns"}
_DOCUMENTS = ".pdf .doc .docx .odt .rtf .ppt .pptx .odp .pages .key .msg .eml .svg .eps .ai .lnk .url .mp4 .avi .mov"
_SIDECARS = (
    ".xml .json .geojson .ndpa .ndpis .qpdata .qpproj .roi .annotations .sis .ini .opt .ets .icc .icm .xmp .db "
    ".sqlite .log .md5 .sha256 .parcel .bak .tmp .pyc .exe .dll"
)
_ARRAYS = ".pkl .pickle .joblib .mat .safetensors .h5ad .ckpt .onnx"
_NO_SPECIMENS = {*_DOCUMENTS.split(), *_SIDECARS.split(), *spreadsheets.SUFFIXES, *spreadsheets.FOREIGN_SUFFIXES}
_PASSED_OVER = {
    False: _NO_SPECIMENS | set(_ARRAYS.split()) | suffixes(pixels=False),
    True: _NO_SPECIMENS - {".parquet", ".feather"} | suffixes(pixels=True),
}
"""By whether the cohort is one of features."""
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_SIGNATURE = b"tEXtSoftware\0raamil"
_FIRST_MAPS = re.compile(r"(\d{3,}-.*|scale|region-\d+)\.png", re.DOTALL)
"""The heatmaps of raamil 0.1 have no signature."""


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    folders: tuple[str, ...]
    """Those above it, without any that say nothing of patients, such as ``images`` and ``h5_files``."""

    @property
    def stands_alone(self) -> bool:
        """Whether it is a whole slide, as pixels or as features, and not one field of many."""
        is_tiff = self.path.suffix.lower() in slide_files.TIFF_SUFFIXES
        # A truncated TIFF may have been a slide, and its patient must not drop out of the cohort unnoticed.
        return (is_tiff and slide_files.lacks_directory(self.path)) or not isinstance(source_at(self.path), Picture)


@dataclass
class Listing:
    """A folder's pictures and slides, or else its feature files. Links are followed, except back up the tree."""

    root: Path
    features: bool
    files: list[File] = field(default_factory=list)
    aside: dict[Path, Why] = field(default_factory=dict)
    """What may look like a specimen, and is in no bag."""
    empty: list[File] = field(default_factory=list)
    """The folders that hold nothing to read."""
    saw_features: bool = False

    @classmethod
    def of(cls, root: Path, features: bool) -> "Listing":
        listing = cls(root, features)
        listing._walk(root, (), frozenset())
        listing.files.sort(key=lambda file: file.path.parts)
        if features:
            listing._keep_each_slide_once()
        return listing

    @property
    def plural(self) -> str:
        return "feature files" if self.features else "images"

    def left_out(self, why: Why) -> list[Path]:
        return sorted(path for path in self.aside if self.aside[path] is why)

    def _walk(self, folder: Path, names: tuple[str, ...], above: frozenset[Path]) -> None:
        real = folder.resolve()
        if real in above:
            return
        if len(folder.parts) - len(self.root.parts) > MAX_DEPTH:
            raise InputError(f"{folder} lies over {MAX_DEPTH} folders deep. Move the images further up.")
        found = entries(folder)
        folders = [entry for entry in found if entry.is_dir() and not is_zarr(entry)]
        files = sorted({*found} - {*folders}, key=lambda path: path.name)
        self.saw_features |= any(file.suffix.lower() in suffixes(pixels=False) for file in files)
        outputs = _drawn_by_raamil(files)
        self.aside |= dict.fromkeys(outputs, Why.OUTPUT)
        specimens = _one_for_each_slide([file for file in files if file not in outputs and self._is_specimen(file)])
        self.files += [File(file, names) for file in specimens]
        if not (specimens or folders or outputs) and names and names[-1] == name_of(folder):
            self.empty.append(File(folder, names))
        mirax = {file.with_suffix("") for file in files if file.suffix.lower() == ".mrxs"}
        of_tools = [inner for inner in folders if self.features and _TOOL_FOLDER.fullmatch(inner.name)]
        if sum(not re.search(rf"{ENCODERS}|_\d+px", inner.name) for inner in of_tools) > _MOST_UNKNOWN_TOOLS:
            of_tools = []
        for inner in folders:
            of_whole_slides = of_tools and inner.name.startswith("slide_features_")
            if inner in mirax or of_whole_slides or (self.features and _BESIDE_FEATURES.fullmatch(inner.name)):
                continue
            is_mute = inner in of_tools or inner.name.lower() in ("images", "masks")
            self._walk(inner, names if is_mute else (*names, name_of(inner)), above | {real, real.parent})
        if of_tools:  # The tool's other folders, such as its thumbnails, are no patients.
            self.empty = [file for file in self.empty if file.path.parent != folder]

    def _is_specimen(self, file: Path) -> bool:
        """A link to nowhere counts too: it may be a slide on a drive that is not mounted."""
        suffix = file.suffix.lower()
        if suffix in suffixes(pixels=not self.features) or file.is_dir() or not file.exists():
            return True
        if suffix in _PASSED_OVER[self.features] or file.name.upper() == "DICOMDIR":
            return False
        start = first_bytes(file)
        if not self.features and (start.startswith(decoding.SIGNATURES) or (start and dicom.is_dicom(file))):
            return True
        is_text = start.startswith((b"\xff\xfe", b"\xfe\xff")) or not _CONTROL_BYTES.search(start[:512])
        if not is_text:
            self.aside[file] = Why.UNKNOWN_FORMAT
        return False

    def _keep_each_slide_once(self) -> None:
        """CLAM saves a slide as .pt and as .h5, which has the coordinates too."""
        copies = defaultdict(list)
        for file in self.files:
            copies[file.folders, stem_of(file.path)].append(file.path)
        for paths in copies.values():
            folders = sorted({path.parent for path in paths if path.parent.name not in ("pt_files", "h5_files")})
            if len(folders) > 1:
                names = listed(folder.relative_to(self.root) for folder in folders)
                cause = f"{self.root} holds each slide's features twice: {names}"
                raise InputError(f"{cause}. Give --features one of them.")
            paths.sort(key=lambda path: path.suffix.lower() not in (".h5", ".hdf5"))
            self.aside |= dict.fromkeys(paths[1:], Why.SECOND_COPY)
        self.files = [file for file in self.files if file.path not in self.aside]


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


def first_bytes(file: Path) -> bytes:
    try:
        if not file.is_file():  # Reading a pipe would wait for ever.
            return b""
        with file.open("rb") as opened:
            return opened.read(4096)
    except OSError:
        return b"\0"


def _drawn_by_raamil(files: Sequence[Path]) -> set[Path]:
    signed = {file for file in files if file.suffix == ".png" and _SIGNATURE in first_bytes(file)}
    unsigned = {file.name: file for file in files if file not in signed}
    if not unsigned.keys() >= {"scale.png", "region-1.png"}:
        return signed
    # The map of field.jpg is 001-field.png. A file that has a map is a specimen with a number in front.
    mapped = {name.partition("-")[2] for name in unsigned if _FIRST_MAPS.fullmatch(name)}
    return signed | {file for name, file in unsigned.items() if _FIRST_MAPS.fullmatch(name) and name not in mapped}


def _one_for_each_slide(files: list[Path]) -> list[Path]:
    """Some slides are stored as several files."""
    hamamatsu = tuple(file.stem for file in files if file.suffix.lower() in (".vms", ".vmu"))
    kept, series = [], set()
    for file in files:
        suffix = file.suffix.lower()
        if (suffix == ".dcm" or suffix not in suffixes(pixels=True)) and file.is_file() and dicom.is_dicom(file):
            identity = dicom.series_of(file)
            if identity in series:
                continue
            series.add(identity)
        if not (suffix == ".jpg" and file.name.startswith(hamamatsu)):
            kept.append(file)
    return kept
