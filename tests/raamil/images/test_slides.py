import re
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from raamil import InputError
from raamil.images.slide_files import is_slide, open_scan
from raamil.images.slides import read
from raamil.sources.whole_slide import WholeSlide
from tests.slides import NUCLEUS, SLIDE_CUT, scan, tiles_of, write_slide

TISSUE = [(120, 120, 330, 215)]


def inspect_slide(path, mpp=None):
    return WholeSlide(path, mpp=mpp).described()


@pytest.fixture(scope="module")
def section():
    return scan(560.5, 0.5, TISSUE)


def test_scanners_of_two_resolutions_give_the_same_tiles(tmp_path):
    seen = []
    for mpp in (0.5, 0.25):
        image = scan(560.5, mpp, TISSUE)
        ImageDraw.Draw(image).ellipse([edge / mpp for edge in (500, 400, 507, 407)], NUCLEUS)  # One lymphocyte.
        path = write_slide(tmp_path / f"{mpp}.tif", image, mpp, compression="zlib")
        assert tiles_of(path) == [[1, 1], [1, 2], [3, 4]]
        side = round(112 / mpp)
        seen.append(np.asarray(WholeSlide(path).picture((side, side, 2 * side, 2 * side), 224), float))
    assert np.abs(seen[0] - seen[1]).mean() < 1


def test_a_read_is_exact_at_level_0_and_white_outside(tmp_path, section):
    with open_scan(write_slide(tmp_path / "a.tif", section, 0.5, compression="zlib")) as slide:
        assert (
            read(slide, (300, 250, 524.4, 474.4), (224, 224)).tobytes() == section.crop((300, 250, 524, 474)).tobytes()
        )
        assert read(slide, (1100, 0, 1324, 224), (224, 224)).getpixel((200, 9)) == (255, 255, 255)


def test_a_level_whose_downsample_is_not_whole_is_still_used(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for side, grey in [(1027, 100), (256, 200)]:
            tiff.write(np.full((side, side, 3), grey, np.uint8), tile=(256, 256), subfiletype=int(side == 256))
    with open_scan(tmp_path / "a.tif") as slide:
        assert [read(slide, (0, 0, 64 * scale, 64 * scale), (64, 64)).getpixel((9, 9))[0] for scale in (3, 4)] == [
            100,
            200,
        ]


def test_blocks_join_up_in_a_slide_with_no_pyramid(tmp_path):
    path = write_slide(tmp_path / "a.tif", scan(1200, 0.5, [(1020, 905, 1110, 1110)]), 0.5, downsamples=[1])
    assert tiles_of(path) == [[8, 9], [9, 9]]
    drawn = np.asarray(WholeSlide(path).overview(SLIDE_CUT, None)[0])
    outline = np.argwhere((drawn == (0, 140, 60)).all(axis=2)) * 2400 / len(drawn)
    np.testing.assert_allclose([outline.min(axis=0), outline.max(axis=0)], [[1792, 2016], [2240, 2240]], atol=2)


@pytest.mark.parametrize(("stated", "fault"), [(None, "states no pixel size"), (352.8, "states 352.8 microns")])
def test_a_missing_or_absurd_pixel_size_must_be_given(tmp_path, section, stated, fault):
    path = write_slide(tmp_path / "a.tif", section, stated)
    with pytest.raises(InputError, match=rf"a\.tif {fault}.*--slide-mpp"):
        inspect_slide(path)
    assert inspect_slide(path, 0.3).mpp == 0.3
    assert inspect_slide(write_slide(path, section, 0.5), 0.3).mpp == 0.5


def test_only_a_tiff_that_is_plainly_a_slide_is_one(tmp_path, section):
    section.save(tmp_path / "plain.tif")
    write_slide(tmp_path / "tiled.tif", section, 0.5, downsamples=[1])
    write_slide(tmp_path / "unscaled.tif", section, None)
    write_slide(tmp_path / "slide.TIFF", section, 0.5)
    (tmp_path / "broken.tif").write_bytes(b"II*\0")
    (tmp_path / "broken.svs").write_bytes(b"II*\0")
    assert {path.name for path in tmp_path.iterdir() if is_slide(path)} == {"slide.TIFF", "broken.svs"}


def test_the_key_follows_the_pixels_alone_and_never_changes(tmp_path, section):
    def key(image, *arguments):
        return inspect_slide(write_slide(tmp_path / "a.tif", image, *arguments, compression="zlib"), 1).key

    ramps = Image.fromarray((np.arange(600 * 500 * 3) % 251).astype(np.uint8).reshape(600, 500, 3))
    assert key(ramps, 0.5) == key(ramps, None, (1, 2)) == "5134cd32f40c0597a9b6968b4d8bd032"
    touched = section.copy()
    touched.putpixel((40, 40), (0, 0, 0))
    assert key(touched, 0.5) != key(section, 0.5)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.99])
@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_a_partly_copied_slide_is_named(tmp_path, section, share, filler):
    whole = write_slide(tmp_path / "cut.svs", section, 0.5).read_bytes()
    copied = int(len(whole) * share)
    (tmp_path / "cut.svs").write_bytes(whole[:copied] + filler * (len(whole) - copied))
    with pytest.raises(InputError, match=r"cut\.svs.*Copy it again"):
        inspect_slide(tmp_path / "cut.svs")


def test_empty_dark_foreign_and_missing_slides_are_named(tmp_path, section):
    with pytest.raises(InputError, match=r"empty\.tif shows no tissue"):
        inspect_slide(write_slide(tmp_path / "empty.tif", scan(500, 0.5), 0.5))
    with pytest.raises(InputError, match=r"dark\.tif is dark, as a fluorescence scan"):
        inspect_slide(write_slide(tmp_path / "dark.tif", section.point(lambda value: 255 - value), 0.5))
    (tmp_path / "other.czi").write_bytes(b"not a slide")
    with pytest.raises(InputError, match=r"other\.czi.*not in a format that OpenSlide reads"):
        inspect_slide(tmp_path / "other.czi")
    with pytest.raises(InputError, match=r"gone\.svs cannot be read \(No such file"):
        inspect_slide(tmp_path / "gone.svs")


def test_a_scan_that_is_mostly_black_padding_is_not_fluorescence(tmp_path, section):
    padded = Image.new("RGB", (2240, 2240))
    padded.paste(section)
    inspect_slide(write_slide(tmp_path / "a.tif", padded, 0.5))
    assert tiles_of(tmp_path / "a.tif") == [[1, 1], [1, 2]]


def test_real_slides(real_cohorts, tmp_path):
    skin = real_cohorts / "slides" / "CMU-1-Small-Region.svs"
    assert inspect_slide(shutil.copy(skin, tmp_path / "renamed.svs")).key == inspect_slide(skin).key
    tiles = tiles_of(skin)
    assert [6, 5] in tiles and [9, 0] not in tiles and 0.4 < len(tiles) / (14 * 10) < 0.7
    with pytest.raises(InputError, match=re.escape("(387).ndpi is dark")):
        inspect_slide(real_cohorts / "slides" / "test3-DAPI-2-(387).ndpi")
