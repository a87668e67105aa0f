"""What can be shown of GPUs without one."""

from functools import partial

import torch

from raamil.devices import choose_device, turn_on
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.sources.kinds import source_at
from tests.cohorts import picture, save


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(choose_device("auto", worker)) for worker in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]


def test_tokens_are_made_without_tf32_and_the_users_own_choice_is_kept(tiny, tmp_path, request):
    def precisions():
        return [torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision]

    request.addfinalizer(partial(setattr, torch.backends.cuda.matmul, "fp32_precision", precisions()[1]))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    encoder, seen = load_encoder(tiny), []
    encoder.model.patch_embed.register_forward_hook(lambda *_: seen.append(precisions()))
    Tokeniser(encoder, View()).bag([source_at(save(picture(0), tmp_path / "a.png"))])
    assert seen == [["ieee", "ieee"]]
    assert precisions() == ["tf32", "tf32"]


def test_only_one_thread_at_a_time_encodes_on_mps(tiny, tmp_path, monkeypatch):
    encoder, held = load_encoder(tiny), []
    encoder.device = torch.device("mps")

    def grids(pixels, layers):
        held.append(turn_on(encoder.device).locked())
        return [torch.zeros(len(pixels), 4, 4, 16)]

    monkeypatch.setattr(encoder, "grids", grids)
    Tokeniser(encoder, View()).bag([source_at(save(picture(0), tmp_path / "a.png"))])
    assert held == [True]
