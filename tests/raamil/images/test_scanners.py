"""One specimen, as scanners and converters store it."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from raamil import InputError
from raamil.images.openslide_scans import OpenSlideScan
from raamil.images.slide_files import open_as_decoded
from raamil.images.slides import key_and_thumbnail, read
from raamil.sources.former import former_keys, former_sources
from raamil.sources.kinds import inspect_file
from raamil.sources.picture import Picture
from raamil.sources.whole_slide import WholeSlide
from tests.slides import as_ycbcr, padded, scan, tiles_of, write_dicom, write_ome, write_slide, write_svs

SECTION = scan(650, 0.5, [(120, 120, 215, 215), (460, 460, 550, 550)])
TILES = [[1, 1], [4, 4]]
TILE = (896, 896, 1120, 1120)


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(5))


def channels(image):
    return np.moveaxis(np.asarray(image), 2, 0)


def pages(path, levels, **options):
    with tifffile.TiffWriter(path) as tiff:
        for number, (values, mpp) in enumerate(levels):
            scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"}
            own = {"subfiletype": int(number > 0), "metadata": None, "compression": "zlib"} | scale | options
            tiff.write(np.asarray(values), tile=(256, 256), **own)
    return path


def padded_dicom(folder):
    for downsample in (4, 2, 1):
        path = write_dicom(folder / f"{downsample}.dcm", padded(SECTION.reduce(downsample)), 0.5 * downsample)
    return path


def wiped_label(folder):
    path = write_svs(folder / "a.svs", SECTION, label=True)
    with tifffile.TiffFile(path) as tiff:
        start, length = tiff.pages[-1].dataoffsets[0], sum(tiff.pages[-1].databytecounts)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(length))
    return path


def qptiff(folder):
    def description(kind):
        return f"<PerkinElmer-QPI-ImageDescription><ImageType>{kind}</ImageType></PerkinElmer-QPI-ImageDescription>"

    common = {"software": "PerkinElmer-QPI", "metadata": None, "compression": "jpeg", "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(folder / "a.qptiff") as tiff:
        for kind, downsample in [("FullResolution", 1), ("Thumbnail", 8), ("ReducedResolution", 2), ("Label", 5)]:
            own = {"tile": (256, 256) if "Resolution" in kind else None, "resolution": (2e4 / downsample,) * 2}
            tiff.write(np.asarray(SECTION.reduce(downsample)), description=description(kind), **own, **common)
    return folder / "a.qptiff"


def ome(arrange=np.asarray, **keywords):
    return lambda folder: write_ome(folder / "a.ome.tif", arrange, SECTION, **keywords)


def dicom(name="a.dcm", **keywords):
    return lambda folder: write_dicom(folder / name, SECTION, **keywords)


def jpeg_2000(code, **options):
    return {"compression": code, "compressionargs": {"reversible": True, "mct": False}} | options


def dicom_2000(image, colours, **saving):
    return lambda folder: write_dicom(folder / "a.dcm", image, 0.5, colours, "JPEG2000", no_jp2=True, **saving)


def dicom_of_unlike_levels(folder):
    write_dicom(folder / "4.dcm", padded(SECTION.reduce(4)), 2, "YBR_ICT", "JPEG2000", no_jp2=True, mct=1)
    return dicom_2000(as_ycbcr(padded(SECTION)), "YBR_ICT")(folder)


def aperio_stack_in_ycbcr(folder):
    levels = [(as_ycbcr(plane), 0.5) for plane in (blurred(SECTION), SECTION)]
    description = "Aperio Image Library v11\n1300x1300 J2K/YUV16|MPP = 0.5"
    return pages(folder / "a.svs", levels, subfiletype=0, description=description, **jpeg_2000(33003))


FORMS = {
    "OME": ome(),
    "OME in JPEG": ome(options={"compression": "jpeg"}),
    "OME in nanometres": ome(PhysicalSizeX=500, PhysicalSizeXUnit="nm"),
    "OME with colours apart": ome(channels, axes="SYX", options={"planarconfig": "separate"}),
    "OME of three channels": ome(channels, axes="CYX"),
    "OME with blue first": ome(lambda im: channels(im)[::-1], axes="CYX", Channel={"Name": ["Blue", "Green", "Red"]}),
    "OME of 16 bits": ome(lambda image: np.asarray(image).astype("u2") * 257),
    "OME stack": ome(lambda image: np.stack([blurred(image), blurred(image), image]), axes="ZYXS"),
    "OME stack of channels": ome(lambda im: np.stack([channels(blurred(im)), channels(im)], axis=1), axes="CZYX"),
    "SVS stack": lambda folder: write_svs(folder / "a.svs", blurred(SECTION), SECTION, blurred(SECTION)),
    "SVS with a magnification alone": lambda folder: write_svs(folder / "a.svs", SECTION, about="AppMag = 20"),
    "SVS with a wiped label": wiped_label,
    "SVS under another suffix": lambda folder: write_svs(folder / "a.svs_1", SECTION),
    "QPTIFF": qptiff,
    "unmarked levels": lambda folder: pages(folder / "a.tif", [(SECTION, 0.5), (SECTION.reduce(4), 2)], subfiletype=0),
    "padded TIFF": lambda folder: pages(folder / "a.tif", [(padded(SECTION.reduce(n)), n / 2) for n in (1, 2, 4)]),
    "padded DICOM": padded_dicom,
    "DICOM": dicom(),
    "DICOM with no suffix": dicom("IM_0"),
    "DICOM in RGB": dicom(colours="RGB", keep_rgb=True),
    "DICOM that only says RGB": dicom(colours="RGB"),
    "DICOM that only says RGB, in full colour": dicom(colours="RGB", subsampling=0),
    "DICOM in JPEG 2000": dicom(colours="RGB", kind="JPEG2000", no_jp2=True),
    "DICOM in JPEG 2000 with a transform": dicom(
        colours="YBR_ICT", kind="JPEG2000", no_jp2=True, mct=1, irreversible=True
    ),
    "DICOM in JPEG 2000 with a transform, that says RGB": dicom_2000(SECTION, "RGB", mct=1),
    "DICOM in JPEG 2000 with a lossless transform": dicom_2000(SECTION, "YBR_RCT", mct=1),
    "DICOM in JPEG 2000 that only says YBR_ICT": dicom_2000(SECTION, "YBR_ICT"),
    "DICOM in JPEG 2000 of YCbCr, that says YBR_ICT": dicom_2000(as_ycbcr(SECTION), "YBR_ICT", irreversible=True),
    "DICOM in JPEG 2000 of YCbCr, that says YBR_RCT": dicom_2000(as_ycbcr(SECTION), "YBR_RCT"),
    "DICOM in JPEG 2000 of YCbCr, that says RGB": dicom_2000(as_ycbcr(SECTION), "RGB"),
    "DICOM in JPEG 2000 of YCbCr at one level": dicom_of_unlike_levels,
    **{f"OME in JPEG 2000, code {code}": ome(options=jpeg_2000(code)) for code in (33003, 33004, 33005, 34712)},
    "OME in JPEG 2000 with a transform": ome(options={"compression": 33003}),
    "OME in JPEG 2000 of three channels": ome(channels, axes="CYX", options=jpeg_2000(33003)),
    "OME in JPEG 2000 of YCbCr": ome(lambda image: np.asarray(as_ycbcr(image)), options=jpeg_2000(33004)),
    "OME in JPEG 2000 of YCbCr, that says so": ome(
        lambda image: np.asarray(as_ycbcr(image)), options=jpeg_2000(33003, photometric="ycbcr", subsampling=(1, 1))
    ),
    "TIFF in JPEG 2000": lambda folder: pages(
        folder / "a.tif", [(SECTION, 0.5), (SECTION.reduce(4), 2)], **jpeg_2000(33003)
    ),
    "SVS stack in JPEG 2000 of YCbCr": aperio_stack_in_ycbcr,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_true_scale_tiles_and_pixels(tmp_path, form):
    source = inspect_file(FORMS[form](tmp_path))
    assert (type(source), source.mpp) == (WholeSlide, pytest.approx(0.5))
    assert tiles_of(source.path) == TILES
    with source.scan() as slide:
        for side, tolerance in ((224, 9), (56, 14)):
            true = np.asarray(SECTION.crop(TILE).resize((side, side), Image.Resampling.BOX), float)
            assert np.abs(np.asarray(read(slide, TILE, (side, side))) - true).mean() < tolerance
        assert read(slide, (2400, 0, 2500, 100), (9, 9)).getpixel((4, 4)) == (255, 255, 255)


NO_GLASS = Image.new("RGB", (512, 512), (170, 110, 150))
"""Its values are a stain's both as RGB and as YCbCr."""


@pytest.mark.parametrize(("colours", "transform"), [("RGB", 0), ("YBR_RCT", 1)])
def test_jpeg_2000_with_no_glass_is_read_as_its_header_and_frames_agree(tmp_path, colours, transform):
    slide = WholeSlide(dicom_2000(NO_GLASS, colours, mct=transform)(tmp_path))
    assert slide.picture((0, 0, *NO_GLASS.size), 8).getpixel((4, 4)) == NO_GLASS.getpixel((0, 0))


def test_an_ome_tiff_in_lossless_jpeg_2000_has_the_hash_of_its_pixels(tmp_path):
    in_jpeg_2000 = FORMS["OME in JPEG 2000, code 33003"](tmp_path / "2000")
    assert inspect_file(in_jpeg_2000).key == inspect_file(FORMS["OME"](tmp_path)).key


@pytest.mark.parametrize("form", ["DICOM in JPEG 2000 of YCbCr at one level", "OME in JPEG 2000 of YCbCr"])
def test_only_a_study_that_was_made_of_false_colours_keeps_them(tmp_path, form):
    source = inspect_file(FORMS[form](tmp_path))
    with open_as_decoded(source.path) as then:
        stored_key = key_and_thumbnail(then)[0]
        false_colours = read(then, TILE, (224, 224))
    stored = next(each for each in former_sources(source.path, None) if each.key in former_keys(source))
    assert stored.key == stored_key != source.key
    assert stored.picture(TILE) == false_colours != source.picture(TILE)


REFUSED = {
    "too little glass to tell": dicom_2000(NO_GLASS, "YBR_ICT"),
    "holds them as RGB": dicom(keep_rgb=True),
    "has 4 channels": ome(lambda image: channels(image.convert("RGBA")), axes="CYX"),
    "several images": ome(lambda image: np.stack([image, image]), axes="TYXS"),
    "several scanned regions": lambda folder: write_ome(folder / "a.tif", np.asarray, SECTION, SECTION.rotate(90)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, cause):
    with pytest.raises(InputError, match=rf"a\.\w+.* {cause}"):
        inspect_file(REFUSED[cause](tmp_path))


def test_a_truncated_ome_tiff_is_named(tmp_path):
    path = FORMS["OME of three channels"](tmp_path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"a\.ome\.tif.*Copy it again"):
        inspect_file(path)


@pytest.mark.parametrize(("name", "tool"), [("a.vsi", "QuPath"), ("a.isyntax", "isyntax2raw"), ("a.nd2", "Fiji")])
def test_a_format_that_is_not_read_is_named_with_its_converter(tmp_path, name, tool):
    (tmp_path / name).write_bytes(b"II*\0")
    with pytest.raises(InputError, match=f"{name} is .*, which raamil cannot read.*{tool}"):
        inspect_file(tmp_path / name)


@pytest.mark.parametrize("glass", [(240, 232, 205), (215, 226, 238), (222, 222, 222)])
@pytest.mark.parametrize("padding", [(1150, 0, 1300, 1300), (0, 0, 200, 1300), (500, 0, 1300, 850)])
def test_tinted_glass_beside_white_padding_is_no_tissue(tmp_path, glass, padding):
    image = SECTION.point([min(level * share // 242, 255) for share in glass for level in range(256)])
    image.paste("white", padding)
    assert tiles_of(write_slide(tmp_path / "a.tif", image, 0.5)) == TILES


@pytest.mark.parametrize("form", ["SVS stack", "padded DICOM", "DICOM that only says RGB"])
def test_a_slide_that_now_reads_differently_is_still_known_by_its_former_hash(tmp_path, form):
    source = inspect_file(FORMS[form](tmp_path))
    with OpenSlideScan(source.path) as then:
        assert key_and_thumbnail(then)[0] in (former_keys(source) or {source.key})


def test_a_pyramid_that_was_one_field_is_still_known_by_that_hash(tmp_path):
    path = FORMS["OME"](tmp_path)
    assert Picture(path).described().key in former_keys(inspect_file(path))


def test_a_slide_gives_the_corner_of_its_scanned_part(tmp_path, monkeypatch):
    source = inspect_file(write_svs(tmp_path / "a.svs", SECTION))
    assert source.scanned_corner() == (0, 0)
    monkeypatch.setattr("openslide.OpenSlide.properties", {"openslide.bounds-x": "300", "openslide.bounds-y": "40"})
    assert source.scanned_corner() == (300, 40)
