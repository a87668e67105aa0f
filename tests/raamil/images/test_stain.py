import json
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from raamil import InputError
from raamil.images.stain import StainReference, fit_stain, normaliser

HERE = np.array([[0.60, 0.72, 0.35], [0.20, 0.85, 0.48]])
THERE = np.array([[0.70, 0.66, 0.27], [0.28, 0.88, 0.38]]) * [[1.4], [0.7]]
BLANK = Image.new("RGB", (64, 64), (235, 235, 235))


def stained(stains, lamp=(240, 240, 240), seed=0):
    """Haematoxylin and eosin by Beer and Lambert's law, with glass in the top quarter."""
    amounts = np.random.default_rng(seed).gamma(1.5, 0.45, (96, 96, 2))
    amounts[:24] = 0
    return Image.fromarray((lamp * np.exp(-amounts @ stains)).round().astype(np.uint8))


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second)).mean()


@pytest.mark.parametrize("method", ["reinhard", "macenko"])
def test_another_laboratorys_section_comes_to_look_like_ours(method):
    reference = fit_stain(method, [(str(seed), stained(HERE, seed=seed)) for seed in (1, 2, 3)])
    ours, theirs = stained(HERE), stained(THERE, lamp=(200, 215, 235))
    recolour = normaliser(reference, theirs, "theirs")
    assert distance(recolour(theirs), ours) < distance(theirs, ours) / 3
    assert recolour(theirs).getpixel((5, 5)) == pytest.approx((240, 240, 240), abs=8)
    tile = (10, 0, 40, 30)
    assert recolour(theirs.crop(tile)).tobytes() == recolour(theirs).crop(tile).tobytes()


def test_macenko_is_torchstains():
    from torchstain.base.normalizers import MacenkoNormalizer

    target, source = (stained(stains).crop((0, 22, 96, 96)) for stains in (HERE, THERE))
    library = MacenkoNormalizer(backend="numpy")
    library.fit(np.asarray(target))
    ours = normaliser(fit_stain("macenko", [("target", target)]), source, "source")(source)
    assert distance(ours, library.normalize(np.asarray(source))[0]) < 2


@pytest.mark.parametrize("method", ["reinhard", "macenko"])
def test_the_reference_is_a_few_numbers_whatever_the_order(method):
    samples = [("a", stained(HERE)), ("blank", BLANK), ("b", stained(THERE)), ("c", stained(HERE, seed=1))]
    reference = fit_stain(method, samples)
    assert StainReference(**json.loads(json.dumps(asdict(reference)))) == fit_stain(method, reversed(samples))
    assert len(reference.values) <= 8


@pytest.mark.parametrize("method", ["reinhard", "macenko"])
@pytest.mark.parametrize("image", [BLANK, Image.new("RGB", (64, 64)), Image.new("RGB", (64, 64), "purple")])
def test_an_image_on_which_it_fails_is_named(method, image):
    with pytest.raises(InputError, match=r"cannot be fitted on any image: odd\.png"):
        fit_stain(method, [("odd.png", image)])
    with pytest.raises(InputError, match=rf"--stain {method} fails on odd\.png"):
        normaliser(fit_stain(method, [("a", stained(HERE))]), image, "odd.png")
