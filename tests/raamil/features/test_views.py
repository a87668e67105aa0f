"""Tiles, layers, quotas and the cache that holds them."""

import shutil
import threading
from collections import namedtuple
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from raamil import InputError
from raamil.cohort.audit import audit
from raamil.cohort.patients import Patient, Reading
from raamil.errors import MachineError
from raamil.features.cache_filling import Backlog
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View, shrinking_warnings
from raamil.features.view_fitting import fit_view
from raamil.nn.neighbours import neighbour_index
from raamil.sources.kinds import inspect_file, source_at
from raamil.sources.picture import Picture
from raamil.sources.tiles import choose
from tests.cohorts import add_patients, picture, save, token_boxes


@pytest.fixture(scope="module")
def encoder(tiny):
    """32 px to a grid of 4 x 4."""
    return load_encoder(tiny)


def tokenised(encoder, paths, **view):
    return Tokeniser(encoder, View(**view)).bags([source_at(path) for path in paths])[0]


def test_whole_images_give_the_papers_bag(encoder, tmp_path):
    images = [picture(seed, size=(50 + seed, 40)) for seed in range(3)]
    bag = tokenised(encoder, [save(image, tmp_path / f"{n}.png") for n, image in enumerate(images)])
    assert torch.equal(bag.tokens, torch.cat([encoder.encode(image) for image in images]))
    assert bag.places.tolist() == [list(place) for place in np.ndindex(3, 4, 4)]
    assert [frame.box for frame in bag.frames] == [(0, 0, 50 + seed, 40) for seed in range(3)]


def test_tiles_lie_on_one_grid_whose_neighbourhoods_cross_the_seams(encoder, tmp_path):
    image = picture(0, size=(165, 128))
    bag = tokenised(encoder, [save(image, tmp_path / "a.png")], tile=64)
    assert (bag.frames[0].grid, bag.frames[0].box, len(bag.tokens)) == ((8, 10), (0, 0, 160, 128), 80)
    at = {(row, column): number for number, (_, row, column) in enumerate(bag.places.tolist())}
    tile = bag.tokens[[at[4 + row, 4 + column] for row, column in np.ndindex(4, 4)]]
    torch.testing.assert_close(tile, encoder.encode(image.crop((64, 64, 128, 128))), atol=2e-3, rtol=0)
    around = [at[row, column] for row in (2, 3, 4) for column in (2, 3, 4)]
    assert neighbour_index(bag.places, 3)[at[3, 3]].tolist() == around


def test_empty_glass_is_left_out_and_an_image_of_nothing_else_is_blank(encoder, tmp_path):
    glass = Image.new("RGB", (256, 192), (236, 233, 238))
    blank = save(glass, tmp_path / "glass.png")
    glass.paste(picture(0, size=(40, 40)), (140, 76))
    smear = save(glass, tmp_path / "smear.png")
    bag = tokenised(encoder, [smear], tile=64)
    assert {(row // 4, column // 4) for _, row, column in bag.places.tolist()} == {(1, 2)}
    for view in ({}, {"tile": 64}):
        assert [tokenised(encoder, paths, **view).blank for paths in ([blank], [blank, smear])] == [True, False]


def test_a_pooled_grid_is_the_mean_of_the_full_one(encoder, tmp_path):
    path = save(picture(0, size=(64, 64)), tmp_path / "a.png")
    full, pooled = (tokenised(encoder, [path], tile=64, tile_tokens=side) for side in (None, 2))
    means = full.tokens.float().view(2, 2, 2, 2, -1).mean(dim=(1, 3)).flatten(0, 1)
    torch.testing.assert_close(pooled.tokens.float(), means, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("most", "tiles"), [(2, [0, 1, 1]), (7, [2, 2, 2]), (100, [9, 9, 9])])
def test_max_tiles_bounds_a_patient_whatever_the_order_of_their_files(encoder, tmp_path, most, tiles):
    paths = [save(picture(seed, size=(96, 96)), tmp_path / f"{seed}.png") for seed in range(3)]
    tokeniser = Tokeniser(encoder, View(tile=32, max_tiles=most))
    bag = tokeniser.bags([source_at(path) for path in paths])[0]
    assert sorted(bag.counts) == [16 * count for count in tiles]
    sent = tokeniser.bags([Picture(Path("sent"), content=path.read_bytes()) for path in reversed(paths)])[0]
    assert torch.equal(torch.cat(sent.by_source()[::-1]), bag.tokens)

    patient = Patient("P", sources=tuple(map(inspect_file, paths)))
    Backlog(tokeniser, [patient]).encode()
    in_key_order = tokeniser.bags([source_at(file.path) for file in sorted(patient.sources, key=lambda f: f.key)])[0]
    assert torch.equal(tokeniser.cache.bag(tokeniser.view.entries(patient.keys)).tokens, in_key_order.tokens)


@pytest.mark.parametrize("view", [{}, {"tile": 40, "edge_strips": True}, {"tile": 32, "max_tiles": 5}])
def test_training_knows_each_tokens_box_as_prediction_does(encoder, tmp_path, view):
    paths = [save(picture(seed, size=(100 + 30 * seed, 70)), tmp_path / f"{seed}.png") for seed in range(2)]
    patient = Patient("P", sources=tuple(sorted(map(inspect_file, paths), key=lambda source: source.key)))
    tokeniser = Tokeniser(encoder, View(**view))
    Backlog(tokeniser, [patient]).encode()
    cached = replace(tokeniser.cached_bag(patient.token_keys), frames=tokeniser.frames(patient.sources))
    assert np.array_equal(token_boxes(cached), token_boxes(tokeniser.bags(patient.sources)[0]))
    if "max_tiles" not in view:
        assert token_boxes(cached)[:, 2:].max(axis=0).tolist() == [130, 70]


def test_the_choice_of_tiles_never_changes_and_keeps_single_tokens_company():
    cells = np.array(list(np.ndindex(6, 6)))
    assert choose(cells, 3, clustered=False).tolist() == [7, 22, 35]
    assert len({(row // 2, column // 2) for row, column in cells[choose(cells, 8, clustered=True)]}) == 2


def test_an_earlier_layer_stops_the_encoder_there(tmp_path):
    encoder, path = load_encoder("dinov2-small"), save(picture(0), tmp_path / "a.png")
    outputs = []
    for block in encoder.model.blocks:
        block.register_forward_hook(lambda _block, _input, output: outputs.append(output))
    tokeniser = Tokeniser(encoder, View(layer=3))
    assert tokeniser.shape == ((14, 14), 384)
    outputs.clear()
    bag = tokeniser.bags([source_at(path)])[0]
    assert len(outputs) == 3
    assert torch.equal(bag.tokens, encoder.model.norm(outputs[2])[0, 1:].half())
    with pytest.raises(InputError, match=r"no layer 13.*1 to 12"):
        tokenised(encoder, [path], layer=13)


def test_grids_are_pooled_only_where_bags_would_be_too_large(encoder):
    def side(pixels, **view):
        patient = Patient("P", sources=(Picture(Path(), "", (), False, (pixels, pixels)),) * 2)
        return fit_view(Tokeniser(encoder, View(tile=32, **view)), None, [patient]).view.tile_tokens

    assert [side(512), side(1024), side(4096), side(4096, max_tiles=500)] == [None, 2, 1, None]


def test_shrunk_images_are_warned_of_until_they_are_tiled():
    def warnings(size, tile=None):
        patient = Patient("P", sources=(Picture(Path("a.png"), "", (), False, size),))
        return shrinking_warnings([patient], tile)

    assert "--tile 448" in str(warnings((896, 768))[0])
    assert warnings((672, 672)) == warnings((896, 768), tile=448) == []


def patients_in(folder):
    return audit(Reading(add_patients(folder, range(3)))).patients


def encoded(tokeniser, patients):
    backlog = Backlog(tokeniser, patients)
    backlog.encode()
    return backlog.missing


def test_the_cache_is_keyed_by_pixels_weights_and_view_and_heals(tmp_path, tiny, encoder, monkeypatch):
    monkeypatch.setenv("RAAMIL_CACHE", str(tmp_path / "cache"))
    tokeniser, first = Tokeniser(encoder, View()), patients_in(tmp_path / "first")
    assert encoded(tokeniser, first) == 6
    assert encoded(tokeniser, patients_in(tmp_path / "same pixels elsewhere")) == 0
    entry = Path(tokeniser.cache.path(first[0].keys[0]))
    whole = entry.read_bytes()
    entry.write_bytes(bytes([whole[0] ^ 1]) + whole[1:])
    assert (encoded(tokeniser, first), entry.read_bytes()) == (1, whole)

    other = load_encoder(tiny)
    other.model.norm.bias.add_(1)
    assert encoded(Tokeniser(other, View()), first) == encoded(tokeniser.given(tile=16), first) == 6


def test_tiles_are_counted_on_the_thread_that_can_hear_a_request_to_stop(tmp_path, encoder, monkeypatch):
    monkeypatch.setenv("RAAMIL_CACHE", str(tmp_path / "cache"))
    backlog = Backlog(Tokeniser(encoder, View(tile=16, max_tiles=4)), patients_in(tmp_path))
    told = []
    backlog.encode(lambda done, total: told.append((done, total, threading.current_thread())))
    assert told == [(done, 12, threading.current_thread()) for done in range(2, 13, 2)]


def test_the_room_that_is_asked_for_is_what_the_entries_take(tmp_path, encoder, monkeypatch):
    monkeypatch.setenv("RAAMIL_CACHE", str(tmp_path / "cache"))
    tokeniser, patients = Tokeniser(encoder, View(tile=16)), patients_in(tmp_path)
    backlog = Backlog(tokeniser, patients)
    needed = backlog.require_room([3, 5])
    backlog.encode()
    for size in (3, 5):
        tokeniser.cache.prepare([key for patient in patients for key in patient.keys], size)
    assert sum(path.stat().st_size - 4 for path in tmp_path.glob("cache/tokens-*/*/*/*")) == needed

    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100))
    with pytest.raises(MachineError, match="RAAMIL_CACHE"):
        Backlog(tokeniser.given(tile=8), patients).require_room([])
