import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from raamil import InputError
from raamil.images import tiffs
from raamil.images.decoding import read_image
from raamil.images.pixels import pixel_key
from raamil.sources.former import former_copy, former_keys
from raamil.sources.kinds import inspect_file
from tests.cohorts import picture, save

RGB = np.asarray(picture(0, size=(48, 32)))
PLANES = np.moveaxis(RGB, 2, 0)
GREY = RGB[..., 0]
LOGO = np.full((6, 90, 3), 200, np.uint8)


def written(folder, *pages, **file_options):
    """Each page is its values and tifffile's options for it."""
    with tifffile.TiffWriter(folder / "a.tif", **file_options) as tiff:
        for values, options in pages:
            is_rgb = values.shape[-1] in (3, 4) or "planarconfig" in options
            tiff.write(values, **{"photometric": "rgb" if is_rgb else "minisblack"} | options)
    return folder / "a.tif"


def shifted(values, bits):
    return values.astype(np.uint16) << (bits - 8)


def stating(tag, value):
    return {"extratags": [(tag, "H", 1, value, True)]}


FORMS = {
    "planar 8-bit": ([(PLANES, {"planarconfig": "separate"})], {}),
    "planar 48-bit": ([(shifted(PLANES, 16), {"planarconfig": "separate"})], {}),
    "planar, tiled and compressed": (
        [(shifted(PLANES, 16), {"planarconfig": "separate", "tile": (16, 16), "compression": "lzw"})],
        {"byteorder": ">"},
    ),
    "12-bit by MaxSampleValue": ([(shifted(RGB, 12), stating(281, 4095))], {}),
    "14-bit by SMaxSampleValue": ([(shifted(RGB, 14), stating(341, 16383))], {}),
    "10-bit by OME": ([(shifted(RGB, 10), {"metadata": {"SignificantBits": 10}})], {"ome": True}),
    "12-bit by ImageJ": ([(shifted(PLANES, 12), {"metadata": {"axes": "CYX", "max": 4095.0}})], {"imagej": True}),
    "16-bit with a stale maximum": ([(shifted(RGB, 16), stating(281, 4095))], {}),
    "ImageJ channels": ([(PLANES, {"metadata": {"axes": "CYX"}})], {"imagej": True}),
    "ImageJ channels in one directory": (
        [(shifted(PLANES, 16), {"metadata": {"axes": "CYX"}, "truncate": True})],
        {"imagej": True, "byteorder": ">"},
    ),
    "OME channels": ([(PLANES, {"metadata": {"axes": "CYX"}})], {"ome": True}),
    "three grey samples": ([(RGB, {"photometric": "minisblack", "planarconfig": "contig"})], {}),
    "preview, then a SubIFD": ([(RGB[::4, ::4], {"subfiletype": 1, "subifds": 1}), (RGB, {})], {}),
    "unmarked preview first": ([(RGB[::4, ::4], {}), (RGB, {})], {}),
    "logo page": ([(RGB, {}), (LOGO, {})], {}),
    "big-endian BigTIFF": ([(RGB, {})], {"bigtiff": True, "byteorder": ">"}),
    "floats": ([(RGB / np.float32(255), {})], {}),
    "doubles": ([(RGB / 255, {})], {}),
    "JPEG 2000": ([(RGB, {"compression": "jpeg2000", "compressionargs": {"reversible": True}})], {}),
    "turned floats": ([(np.rot90(RGB) / 255, stating(274, 6))], {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_true_pixels_from_a_file_or_a_stream(tmp_path, form):
    pages, options = FORMS[form]
    path = written(tmp_path, *pages, **options)
    assert np.array_equal(read_image(path), RGB)
    assert np.array_equal(read_image(io.BytesIO(path.read_bytes())), RGB)


def test_a_dark_16_bit_image_is_not_stretched_by_its_own_maximum(tmp_path):
    dark = shifted(GREY, 12)
    path = written(tmp_path, (dark, stating(281, int(dark.max()))))
    assert np.array_equal(read_image(path).convert("L"), GREY >> 4)


def test_one_plane_that_kept_its_stacks_description_is_read(tmp_path):
    path = save(Image.fromarray(GREY), tmp_path / "a.tif", description="ImageJ=1.54f\nimages=3\nslices=3\n")
    assert np.array_equal(read_image(path).convert("L"), GREY)


BLUE_FIRST = [np.outer(colour, np.arange(256)).astype(np.uint8) for colour in np.eye(3)[::-1]]


@pytest.mark.parametrize(
    ("pages", "options", "message"),
    [
        ([(PLANES, {"metadata": {"axes": "ZYX"}, "truncate": True})], {"imagej": True}, "3 planes"),
        ([(PLANES, {"metadata": {"axes": "CYX", "LUTs": BLUE_FIRST}})], {"imagej": True}, "3 planes"),
        ([(RGB, {}), (RGB[::4, ::4], {}), (RGB, {})], {}, "2 planes"),
        ([(np.stack([GREY] * 5), {"photometric": "minisblack", "planarconfig": "separate"})], {}, "5 channels"),
        ([(RGB.astype(np.float32), {})], {}, "outside 0 to 1"),
    ],
)
def test_what_is_not_one_grey_or_colour_image_is_refused(tmp_path, pages, options, message):
    with pytest.raises(InputError, match=rf"a\.tif .*{message}.*Save"):
        read_image(written(tmp_path, *pages, **options))


def test_a_truncated_planar_file_is_refused(tmp_path):
    path = written(tmp_path, *FORMS["planar 48-bit"][0])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="partly copied"):
        read_image(path)


def test_more_values_than_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tiffs, "MAX_BYTES", 8 * RGB.size - 1)
    with pytest.raises(InputError, match=r"36,864 bytes.*8-bit"):
        read_image(written(tmp_path, *FORMS["doubles"][0]))


@pytest.mark.parametrize(
    ("form", "misread"), [("12-bit by MaxSampleValue", RGB >> 4), ("preview, then a SubIFD", RGB[::4, ::4])]
)
def test_a_file_that_the_first_release_misread_keeps_that_hash_and_those_pixels(tmp_path, form, misread):
    path = written(tmp_path, *FORMS[form][0])
    facts, copy = inspect_file(path), former_copy(path)
    assert facts.key == pixel_key(Image.fromarray(RGB))
    assert former_keys(facts) == {inspect_file(copy).key} == {pixel_key(Image.fromarray(misread))}
    assert np.array_equal(read_image(copy), misread)


def test_a_file_that_is_refused_today_still_has_its_former_copy(tmp_path):
    path = written(tmp_path, (PLANES, {"metadata": {"axes": "ZYX"}, "truncate": True}), imagej=True)
    assert np.array_equal(read_image(former_copy(path)).convert("L"), GREY)


@pytest.mark.parametrize(("form", "was_read"), [("planar 8-bit", True), ("floats", False), ("logo page", False)])
def test_no_former_key_where_the_first_release_read_rightly_or_not_at_all(tmp_path, form, was_read):
    path = written(tmp_path, *FORMS[form][0])
    assert former_keys(inspect_file(path)) == set()
    assert (former_copy(path) is not None) == was_read
