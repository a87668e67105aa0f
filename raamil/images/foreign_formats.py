"""The formats of slides and pictures that raamil knows and cannot read, each with a tool that converts it."""

from pathlib import Path

from raamil.errors import FileError

_BIO_FORMATS = "Convert it to a pyramidal OME-TIFF with QuPath, or with bioformats2raw and raw2ometiff."
_VIEWER = "Export it as SVS or as a pyramidal TIFF with the scanner's own viewer."
_FIJI = "Export its fields as TIFF with Fiji."
_IMAGE_MAGICK = "Convert it to PNG or TIFF, as ImageMagick can."

SLIDES = {
    ".vsi": ("an Olympus VSI slide", _BIO_FORMATS),
    ".afi": ("an Aperio fluorescence slide", _BIO_FORMATS),
    ".zarr": ("a Zarr store", "Convert a slide to OME-TIFF with raw2ometiff or QuPath, or save features as .h5."),
    ".isyntax": ("a Philips iSyntax slide", "Convert it to a pyramidal OME-TIFF with isyntax2raw and raw2ometiff."),
    ".i2syntax": ("a Philips iSyntax slide", _VIEWER),
    ".kfb": ("a KFBio slide", "Convert it to SVS with KFBio's converter."),
    ".sdpc": ("a Sqray SDPC slide", _VIEWER),
    ".tmap": ("a UNIC TMAP slide", _VIEWER),
    **dict.fromkeys([".mds", ".mdsx"], ("a Motic slide", _VIEWER)),
}
PICTURES = {
    ".nd2": ("a Nikon ND2 file", _FIJI),
    ".lif": ("a Leica LIF file", _FIJI),
    **dict.fromkeys([".lsm", ".zvi"], ("a Zeiss microscope's file", _FIJI)),
    **dict.fromkeys([".oib", ".oir"], ("an Olympus microscope's file", _FIJI)),
    **dict.fromkeys(
        [".dng", ".cr2", ".cr3", ".nef", ".arw"], ("a camera's raw file", "Export it as TIFF with darktable.")
    ),
    **{
        f".{name}": (f"a picture in the {name.upper()} format", _IMAGE_MAGICK)
        for name in ("gif", "heic", "heif", "avif", "jp2", "jxl", "ppm", "pgm", "psd")
    },
}


def is_zarr(folder: Path) -> bool:
    return folder.suffix.lower() == ".zarr" or any(
        (folder / name).exists() for name in (".zgroup", ".zarray", "zarr.json")
    )


def foreign_format(path: Path) -> FileError | None:
    """The error for a file whose suffix is one of these."""
    suffix = ".zarr" if path.is_dir() and is_zarr(path) else path.suffix.lower()
    known = SLIDES.get(suffix) or PICTURES.get(suffix)
    return None if known is None else FileError(path, f"is {known[0]}, which raamil cannot read", known[1])
