"""What a driver with a GPU does with its encoder, as far as that can be shown without one."""

import pytest
import torch

from raamil.devices import choose_device
from raamil.features.cache_filling import Backlog
from raamil.features.pretrained import load_encoder
from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from search.study.options import Machine
from search.tuning.encoding import encode
from tests.gpus import AMPERE, pretend_gpus

CLUSTER = "tcp://127.0.0.1:8786"


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(("encoding_cluster", "expected"), [(CLUSTER, "cpu"), (None, "cuda")])
def test_an_encoder_that_is_sent_to_workers_stays_off_the_drivers_gpu(monkeypatch, device, encoding_cluster, expected):
    pretend_gpus(monkeypatch, AMPERE)
    machine = Machine(device=device, cluster=CLUSTER, encode_on_cluster=bool(encoding_cluster))
    assert choose_device(machine.own_device).type == expected


def test_the_driver_releases_its_gpu_memory_once_the_encoder_has_left(tiny, monkeypatch):
    tokeniser = Tokeniser(load_encoder(tiny), View())
    events = []
    pretend_gpus(monkeypatch, AMPERE)
    monkeypatch.setattr(tokeniser.encoder.model, "to", lambda device: events.append(device.type))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("released"))
    machine = Machine()
    encode([Backlog(tokeniser, [])], machine)
    assert events == ["cuda", "cpu", "released"]
