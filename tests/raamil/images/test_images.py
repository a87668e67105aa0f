import struct
import threading
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from raamil import InputError
from raamil.images import decoding
from raamil.images.decoding import decoded, read_image
from raamil.sources.kinds import inspect_file
from tests.cohorts import picture, save

RGB = picture(0, size=(40, 24))
GREY = np.asarray(RGB.convert("L"))


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.tiff", "a.Bmp", "a.webp"])
def test_lossless_formats_give_the_same_pixels_and_hash(tmp_path, name):
    path = save(RGB, tmp_path / name, lossless=True)
    assert np.array_equal(read_image(path), RGB)
    assert inspect_file(path).key == inspect_file(save(RGB, tmp_path / "plain.png")).key


@pytest.mark.parametrize(("name", "order"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.tif", "<i4")])
def test_16_bit_is_scaled_and_not_clipped(tmp_path, name, order):
    path = save(Image.fromarray((GREY.astype(int) * 257).astype(order)), tmp_path / name)
    assert np.array_equal(read_image(path), np.dstack([GREY] * 3))


def test_floats_from_zero_to_one_are_scaled_and_others_refused(tmp_path):
    assert np.array_equal(
        read_image(save(Image.fromarray(GREY / np.float32(255)), tmp_path / "a.tif")).convert("L"), GREY
    )
    with pytest.raises(InputError, match="outside 0 to 1"):
        read_image(save(Image.fromarray(GREY * np.float32(9)), tmp_path / "b.tif"))


@pytest.mark.parametrize(("mode", "name"), [("L", "a.png"), ("P", "a.png"), ("1", "a.bmp"), ("CMYK", "a.tif")])
def test_other_modes_become_rgb(tmp_path, mode, name):
    assert np.array_equal(read_image(save(RGB.convert(mode), tmp_path / name)), RGB.convert(mode).convert("RGB"))


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    path = save(Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK"), tmp_path / "a.JPG", quality=98)
    assert read_image(path).getpixel((8, 8)) == pytest.approx((200, 40, 90), abs=3)


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0}), ("L", {"transparency": 0})]
)
def test_transparency_goes_on_white(tmp_path, mode, options):
    assert read_image(save(Image.new(mode, (4, 4)), tmp_path / "a.png", **options)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(("orientation", "stored"), [(6, Image.Transpose.ROTATE_90), (3, Image.Transpose.ROTATE_180)])
def test_exif_orientation_applies_once(tmp_path, name, mode, orientation, stored):
    upright, exif = RGB.convert(mode), Image.Exif()
    exif[0x0112] = orientation
    path = save(
        upright.transpose(stored),
        tmp_path / name,
        exif=exif,
        lossless=True,
        **({"quality": 100, "subsampling": 0} if name == "a.jpg" else {}),
    )
    np.testing.assert_allclose(np.asarray(read_image(path), float), upright.convert("RGB"), atol=5)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.webp"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = save(RGB, tmp_path / name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=name):
        read_image(path)


def test_a_jpeg_whose_second_half_is_zeros_is_refused_but_padding_is_not(tmp_path):
    whole = save(picture(0, size=(128, 128)), tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(whole + bytes(999))
    assert read_image(tmp_path / "a.jpg").size == (128, 128)
    (tmp_path / "a.jpg").write_bytes(whole[: len(whole) // 2] + bytes(50_000))
    with pytest.raises(InputError, match="partly copied"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    content = bytearray(save(RGB, tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match=r"80,000,000 pixels.*Export"):
        read_image(tmp_path / "a.png")


def test_whole_slides_and_stacks_are_refused_but_a_thumbnail_page_is_not(tmp_path):
    with pytest.raises(InputError, match=r"whole-slide.*Export"):
        read_image(save(RGB, tmp_path / "a.SVS", format="TIFF"))
    with pytest.raises(InputError, match="2 planes"):
        read_image(save(RGB, tmp_path / "a.tif", save_all=True, append_images=[RGB]))
    assert np.array_equal(read_image(save(RGB, tmp_path / "b.tif", save_all=True, append_images=[RGB.reduce(4)])), RGB)


def test_a_rewritten_file_is_inspected_anew(tmp_path):
    first = inspect_file(save(RGB, tmp_path / "a.png"))
    assert inspect_file(tmp_path / "a.png") == first
    assert inspect_file(save(picture(1), tmp_path / "a.png")).key != first.key


def test_a_png_with_a_large_profile_or_text_is_read(tmp_path):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Scanner", "x" * 3_000_000, zip=True)
    assert np.array_equal(read_image(save(RGB, tmp_path / "text.png", pnginfo=notes)), RGB)
    assert np.array_equal(read_image(save(RGB, tmp_path / "profile.png", icc_profile=bytes(3_000_000))), RGB)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_with_a_trailer_that_holds_markers_is_read(tmp_path, progressive):
    path = save(RGB, tmp_path / "a.jpg", progressive=progressive)
    plain = read_image(path)
    path.write_bytes(path.read_bytes() + b"maker\xff\xd9\xff\xda" + bytes(100))
    assert np.array_equal(read_image(path), plain)


def test_orientation_applies_beside_an_exif_entry_of_the_wrong_type(tmp_path):
    orientation = struct.pack("<HHII", 274, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 4, b"n/a\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    path = save(RGB.transpose(Image.Transpose.ROTATE_90), tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(path), RGB)


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_unreadable_exif_is_passed_over(tmp_path, name):
    assert np.array_equal(read_image(save(RGB, tmp_path / name, exif=b"Exif\0\0not exif", lossless=True)), RGB)


def test_an_image_of_several_strips_is_joined_without_a_seam(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (1100, 1000), np.uint8)
    path = save(Image.fromarray(values.astype(np.uint16) * 257), tmp_path / "a.tif")
    assert np.array_equal(read_image(path), np.dstack([values] * 3))


def test_a_needle_of_an_image_is_refused(tmp_path):
    with pytest.raises(InputError, match="100,000 pixels a side"):
        read_image(save(Image.new("L", (1, 100_001)), tmp_path / "a.png"))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_thread_waits_until_another_has_let_go_of_its_pixels(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decoding, "_PIXELS", decoding._Budget(RGB.width * RGB.height))
    path = save(RGB, tmp_path / name)
    second = threading.Thread(target=read_image, args=(path,), daemon=True)
    with decoded(path):
        second.start()
        second.join(0.2)
        assert second.is_alive()
    second.join(30)
    assert not second.is_alive()
