import numpy as np
import pytest
from PIL import Image, ImageDraw

from raamil.images.tissue import is_glass, tissue_tiles

TINTS = [(255, 255, 255), (228, 226, 220), (175, 220, 240), (150, 165, 170), (235, 220, 180)]


def glass(tint, noise=0, vignette=0, side=896):
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    pixels = np.array(tint) * (1 - vignette * (x**2 + y**2) / 2)[..., None]
    pixels += np.random.default_rng(0).normal(0, noise, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def kept(image, side=224):
    grid = (-(-image.height // side), -(-image.width // side))
    return np.argwhere(tissue_tiles(image, side, grid)).tolist()


@pytest.mark.parametrize("tint", TINTS)
@pytest.mark.parametrize(("noise", "vignette"), [(0, 0), (8, 0), (3, 0.4)])
def test_one_cell_on_any_glass_keeps_its_tile_alone(tint, noise, vignette):
    image = glass(tint, noise, vignette)
    assert is_glass(image)
    assert kept(image, 32) == []
    ImageDraw.Draw(image).ellipse((500, 300, 516, 316), (80, 50, 130))
    assert kept(image) == [[1, 2]]
    assert not is_glass(image)


def test_dust_keeps_no_tile():
    image = glass(TINTS[1], noise=2)
    ImageDraw.Draw(image).ellipse((501, 301, 508, 308), (150, 150, 150))
    assert kept(image) == []


def test_the_flat_inside_of_a_large_pale_cell_is_kept():
    image = glass(TINTS[1])
    ImageDraw.Draw(image).rectangle((230, 230, 890, 890), (235, 195, 210))
    assert kept(image) == [[row, column] for row in (1, 2, 3) for column in (1, 2, 3)]


@pytest.mark.parametrize("padding", [(0, 0, 0, 255), (0, 0, 0, 0), (255, 255, 255, 255)])
def test_padding_and_its_edge_are_not_specimen(padding):
    image = Image.new("RGBA", (1000, 1000), padding)
    eyepiece = Image.new("L", (896, 896))
    ImageDraw.Draw(eyepiece).ellipse((0, 0, 895, 895), 255)
    image.paste(glass(TINTS[1], noise=2), (20, 20), eyepiece)
    assert kept(image) == []
    ImageDraw.Draw(image).ellipse((500, 300, 516, 316), (0, 0, 0))
    assert kept(image) == [[1, 2]]


@pytest.mark.parametrize(("side", "tile"), [(32, 8), (64, 32), (1000, 448)])
def test_a_picture_with_no_glass_keeps_every_tile(side, tile):
    noise = Image.fromarray(np.random.default_rng(0).integers(90, 170, (side, side, 3), np.uint8))
    assert len(kept(noise, tile)) == (-(-side // tile)) ** 2


@pytest.mark.parametrize("colour", ["black", "white", "grey", "purple"])
@pytest.mark.parametrize("size", [(1, 1), (5, 300), (400, 300)])
def test_a_flat_picture_is_empty(colour, size):
    assert is_glass(Image.new("RGB", size, colour))
