"""What ``--preset auto`` spares itself: a second pass through the encoder, a needless scale, needless trials."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from raamil.features.encoder import Encoder
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.members.detector import Detector
from raamil.sources.kinds import inspect_file
from search import Workspace
from tests.cohorts import picture, save, tiny_encoder, write_table
from tests.slides import scan, write_slide
from tests.stores import Store

QUICK = {"preset": "auto", "max_epochs": 1, "workers": 1}


@pytest.fixture(scope="module")
def deep(shared):
    return f"local-dir:{shared('deep', lambda folder: tiny_encoder(folder, depth=3))}"


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """How often the encoder has seen each tile, from an empty cache. It is probed with zeros, which are no tile."""
    seen, grids = Counter(), Encoder.grids

    def counted(encoder, pixels, layers):
        seen.update(tile.numpy().tobytes() for tile in pixels if tile.any())
        return grids(encoder, pixels, layers)

    monkeypatch.setenv("RAAMIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Encoder, "grids", counted)
    return seen


def test_a_slides_tile_is_encoded_once_in_a_study_its_look_and_a_prediction(tmp_path, deep, passes, capsys):
    for number in range(14):
        unlike_any_other = Image.blend(
            scan(128, 0.5, [(0, 0, 128, 96)], None, number), picture(number, size=(256, 256)), 0.1
        )
        write_slide(tmp_path / f"slides/P{number:02}.tif", unlike_any_other, 0.5)
    write_table(tmp_path / "slides/labels.csv", ["case_id", "label"], [(f"P{n:02}", "AB"[n % 2]) for n in range(14)])
    study = Workspace(tmp_path).run(tmp_path / "slides", encoder=deep, mpp=0.5, trials=1, **QUICK)
    assert re.search(r"on this machine, and needs up to [\d.]+ MB more of cache", capsys.readouterr().err)
    study.evaluate()
    assert (len(passes) > 14 * 40, set(passes.values())) == (True, {1})
    passes.clear()
    study.predict(tmp_path / "slides/P00.tif", heatmaps=tmp_path / "maps")
    assert (len(passes) > 40, set(passes.values())) == (True, {1})


@pytest.mark.parametrize(("tile_tokens", "max_tiles", "together"), [(1, None, 2), (1, 5, 2), (2, None, 2), (2, 5, 1)])
def test_a_rider_gets_the_tokens_that_it_would_get_alone(tmp_path, deep, tile_tokens, max_tiles, together):
    view = View(tile=32, layers=(1, 2), tile_tokens=tile_tokens, max_tiles=max_tiles, edge_strips=True)
    tokeniser = Tokeniser(load_encoder(deep), view, [Detector.tokeniser_for])
    sources = [inspect_file(save(picture(0, size=(139, 99)), tmp_path / "field.png"), None)]
    bags = tokeniser.bags(sources)
    assert len(bags) == together
    for bag, each in zip(bags, tokeniser.in_one_pass, strict=True):
        alone = Tokeniser(each.encoder, each.view).bags(sources)[0]
        assert (torch.equal(bag.tokens, alone.tokens), torch.equal(bag.places, alone.places)) == (True, True)
        assert bag.frames == alone.frames


def test_a_default_study_stops_its_scout_and_its_search_and_opens_the_hold_out(tmp_path, deep, passes, capsys):
    """Colour gives the diagnosis at the coarsest of three scales, and a patient has too many tiles to scout."""
    for number, index in np.ndindex(30, 9):
        field = picture([number, index], size=(128, 128)).point(lambda value, ill=number % 2: value // (1 + ill))
        save(field, tmp_path / f"cohort/images/P{number:02}/{index}.png")
    write_table(tmp_path / "cohort/labels.csv", ["patient_id", "label"], [(f"P{n:02}", "AB"[n % 2]) for n in range(30)])
    study = Workspace(tmp_path).run(tmp_path / "cohort", encoder=deep, **QUICK)
    store, printed = Store(tmp_path), capsys.readouterr().err

    assert [row["chosen"] for row in store.table(store.runs("study")[0], "scout/scales.csv")] == ["True", "False"]
    assert (30 * 9 < len(passes) <= 30 * 9 + 24 * 32, set(passes.values())) == (True, {1})
    assert f"The search ends after {len(study.trials)} trials" in printed
    assert (len(study.trials) < 10, store.looks()) == (True, ["1"])
    assert re.search(r"will take about \d+ (s|min) on this machine, and needs no more cache", printed)
