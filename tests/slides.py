"""Generated slides: tissue drawn in microns, so that scans of any resolution show the same specimen."""

import io
from itertools import product

import numpy as np
import tifffile
from PIL import Image, ImageDraw
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from raamil.sources.tiles import Cut
from raamil.sources.whole_slide import WholeSlide

GLASS, CYTOPLASM, NUCLEUS = (242, 240, 243), (226, 150, 190), (90, 50, 140)


def scan(microns, mpp, tissue=(), lesion=None, seed=0):
    """A square of glass with boxes (in microns) of tissue, which is dotted with nuclei 6 microns wide.

    The lesion's box holds the same amount of chromatin as fine specks, so that from afar it looks the same.
    """
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (round(microns / mpp),) * 2, GLASS)
    pen = ImageDraw.Draw(image)
    for box, width in [*((box, 6) for box in tissue), *([(lesion, 2)] if lesion else [])]:
        left, top, right, bottom = box
        pen.rectangle([edge / mpp for edge in box], CYTOPLASM)
        corners = np.stack(
            np.meshgrid(np.arange(left, right - width, 2 * width), np.arange(top, bottom - width, 2 * width))
        )
        for x, y in (corners.reshape(2, -1).T + rng.integers(0, width, (corners[0].size, 2))).tolist():
            pen.rectangle([x / mpp, y / mpp, (x + width) / mpp - 1, (y + width) / mpp - 1], NUCLEUS)
    return image


def write_slide(path, image, mpp, downsamples=(1, 4, 16), compression="jpeg"):
    """A tiled pyramidal TIFF. With no ``mpp`` it states no pixel size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            scale = {"resolution": (1e4 / mpp / downsample,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            pixels = np.asarray(image.reduce(downsample))
            tiff.write(
                pixels,
                tile=(256, 256),
                compression=compression,
                subfiletype=int(downsample > 1),
                metadata=None,
                **scale,
            )
    return path


def write_svs(path, *planes, about="AppMag = 20|MPP = 0.5", label=False):
    """Several planes are a stack of focal planes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for level in (plane.reduce(downsample) for downsample in (1, 4) for plane in planes):
            text = f"Aperio Image Library v11\n{level.width}x{level.height} JPEG/RGB|{about}"
            tiff.write(np.asarray(level), tile=(256, 256), compression="jpeg", description=text, metadata=None)
        if label:
            text = "Aperio Image Library v11\nlabel 200x200"
            name = np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8)
            tiff.write(name, compression="lzw", subfiletype=1, description=text, metadata=None)
    return path


def write_ome(path, arrange, *images, axes="YXS", options=None, **metadata):
    """A pyramid in SubIFDs for each image, with its scale in the XML alone. ``arrange`` gives a level's array."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"tile": (256, 256), "compression": "zlib", "photometric": "rgb" if "S" in axes else "minisblack"} | (
        options or {}
    )
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for image in images:
            tiff.write(arrange(image), subifds=1, metadata={"axes": axes, "PhysicalSizeX": 0.5} | metadata, **options)
            tiff.write(arrange(image.reduce(4)), subfiletype=1, metadata=None, **options)
    return path


def as_ycbcr(image):
    """Luma and chroma in the places of red, green and blue, so that an encoder stores them as they are."""
    return Image.merge("RGB", image.convert("YCbCr").split())


def padded(image):
    """With glass on the right and below, up to whole frames."""
    whole = Image.new("RGB", tuple(-(-side // 256) * 256 for side in image.size), GLASS)
    whole.paste(image)
    return whole


def write_dicom(path, image, mpp=0.5, colours="YBR_FULL_422", kind="JPEG", **saving):
    """One level. The files of a folder are one series."""
    frames = []
    for top, left in product(range(0, image.height, 256), range(0, image.width, 256)):
        image.crop((left, top, left + 256, top + 256)).save(frame := io.BytesIO(), kind, **saving)
        frames.append(frame.getvalue())
    level, measures, shared = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing = [mpp / 1000] * 2
    shared.PixelMeasuresSequence = [measures]
    level.update(
        {
            "SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "SeriesInstanceUID": uid.generate_uid(entropy_srcs=[str(path.parent)]),
            "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            "DimensionOrganizationType": "TILED_FULL",
            "PhotometricInterpretation": colours,
            "SharedFunctionalGroupsSequence": [shared],
            "NumberOfFrames": len(frames),
            "PixelData": encapsulate(frames),
            **{"TotalPixelMatrixColumns": image.width, "TotalPixelMatrixRows": image.height},
            **{"Rows": 256, "Columns": 256, "SamplesPerPixel": 3, "PlanarConfiguration": 0},
            **{"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0},
        }
    )
    level.file_meta = FileMetaDataset()
    level.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit if kind == "JPEG" else uid.JPEG2000
    path.parent.mkdir(parents=True, exist_ok=True)
    level.save_as(path, enforce_file_format=True)
    return path


SLIDE_CUT = Cut((1, 1), (224, 224), tile=224, mpp=0.5, edge_strips=True)


def tiles_of(path):
    """The row and column of each tile of 112 microns that is read."""
    (piece,) = WholeSlide(path).pieces(SLIDE_CUT, None)
    with piece.opened() as tiles:
        return tiles.cells.tolist()
