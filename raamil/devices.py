"""Choosing where and how torch computes."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from raamil.errors import InputError
from raamil.release_0_1 import keep_freed_memory as keep_freed_memory

_gpu_turn = threading.Lock()


def choose_device(name: str, worker: int = 0) -> torch.device:
    """``auto`` is CUDA where there is a GPU, and otherwise the CPU. Workers take the GPUs in turn."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name != "cpu" and not (torch.cuda if name == "cuda" else torch.backends.mps).is_available():
        raise InputError(f"--device {name}: torch finds no such device on this machine. Use --device cpu.")
    return torch.device("cuda", worker % torch.cuda.device_count()) if name == "cuda" else torch.device(name)


@contextmanager
def one_thread() -> Iterator[None]:
    """Results on one thread do not depend on how many cores the machine has."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def full_precision() -> Iterator[None]:
    """Float32 products that keep all their bits, so that tokens with one cache key are the same on any device.

    By default cuDNN rounds a convolution's inputs to TF32, and a user's own code may allow more such shortcuts.
    """
    backends: Any = torch.backends
    operations = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)
    before = [operation.fp32_precision for operation in operations]
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision


def turn_on(device: torch.device) -> AbstractContextManager[object]:
    """Threads feed a GPU one at a time: each batch takes much of its memory, and Apple's can abort if two use it."""
    return nullcontext() if device.type == "cpu" else _gpu_turn
