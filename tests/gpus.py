"""What torch would say of GPUs that this machine does not have."""

import torch

VOLTA = (7, 0)
AMPERE = (8, 0)


def pretend_gpus(monkeypatch, *capabilities, builds="sm_75 sm_80 sm_90"):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)
