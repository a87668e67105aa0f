"""What can be shown of GPUs without one."""

from functools import partial

import pytest
import torch

from raamil.devices import choose_device, turn_on
from raamil.errors import InputError
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.sources.kinds import source_at
from tests.cohorts import picture, save
from tests.gpus import AMPERE, VOLTA, pretend_gpus


def test_workers_take_the_gpus_in_turn(monkeypatch):
    pretend_gpus(monkeypatch, AMPERE, AMPERE)
    assert [str(choose_device("auto", worker)) for worker in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]


@pytest.mark.parametrize(
    ("card", "builds", "expected"),
    [
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", "cpu"),
        ((7, 5), "sm_75 sm_80", "cuda"),
        ((8, 9), "sm_75 sm_86 sm_90", "cuda"),
        ((9, 0), "sm_80 sm_90a", "cuda"),
        ((12, 0), "sm_80 sm_90", "cpu"),
        ((12, 0), "sm_80 compute_90", "cuda"),
        ((12, 1), "sm_100 sm_120", "cuda"),
    ],
)
def test_auto_takes_a_card_only_if_torch_has_kernels_for_it(monkeypatch, card, builds, expected):
    pretend_gpus(monkeypatch, card, builds=builds)
    assert choose_device("auto").type == expected


def test_workers_pass_over_a_card_with_no_kernels(monkeypatch):
    pretend_gpus(monkeypatch, VOLTA, AMPERE)
    assert [str(choose_device("cuda", worker)) for worker in range(2)] == ["cuda:1", "cuda:1"]


@pytest.mark.parametrize(("cards", "cause"), [([VOLTA], "no kernels"), ([], "no such device")])
def test_cuda_is_refused_with_the_cause(monkeypatch, cards, cause):
    pretend_gpus(monkeypatch, *cards)
    with pytest.raises(InputError, match=f"{cause}.*--device cpu"):
        choose_device("cuda")


def test_tokens_are_made_without_tf32_and_the_users_own_choice_is_kept(tiny, tmp_path, request):
    def precisions():
        return [torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision]

    request.addfinalizer(partial(setattr, torch.backends.cuda.matmul, "fp32_precision", precisions()[1]))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    encoder, seen = load_encoder(tiny), []
    encoder.model.patch_embed.register_forward_hook(lambda *_: seen.append(precisions()))
    Tokeniser(encoder, View()).bags([source_at(save(picture(0), tmp_path / "a.png"))])[0]
    assert seen == [["ieee", "ieee"]]
    assert precisions() == ["tf32", "tf32"]


def test_only_one_thread_at_a_time_encodes_on_mps(tiny, tmp_path, monkeypatch):
    encoder, held = load_encoder(tiny), []
    encoder.device = torch.device("mps")

    def grids(pixels, layers):
        held.append(turn_on(encoder.device).locked())
        return [torch.zeros(len(pixels), 4, 4, 16)]

    monkeypatch.setattr(encoder, "grids", grids)
    Tokeniser(encoder, View()).bags([source_at(save(picture(0), tmp_path / "a.png"))])[0]
    assert held == [True]
