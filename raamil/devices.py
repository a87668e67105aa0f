"""Choosing where and how torch computes."""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from raamil.errors import InputError
from raamil.release_0_1 import keep_freed_memory as keep_freed_memory

_MPS_IS_FULL = ("MPS backend out of memory", "Invalid buffer size")
_gpu_turn = threading.Lock()


def choose_device(name: str, worker: int = 0) -> torch.device:
    """``auto`` is CUDA where there is a usable GPU, and otherwise the CPU. Workers take those GPUs in turn."""
    if name in ("auto", "cuda") and (gpus := usable_gpus()):
        return torch.device("cuda", gpus[worker % len(gpus)])
    if name in ("auto", "cpu"):
        return torch.device("cpu")
    if not torch.get_device_module(name).is_available():
        raise InputError(f"--device {name}: torch finds no such device on this machine. Use --device cpu.")
    if name == "cuda":
        raise InputError(
            f"--device cuda: torch {torch.__version__} has no kernels for this machine's GPU. Install a build that "
            "supports it from pytorch.org, or use --device cpu."
        )
    return torch.device(name)


def usable_gpus() -> list[int]:
    """The CUDA cards that this build of torch has kernels for. Trying an operation would take memory on each."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [card for card in cards if torch.version.hip or _has_kernels(*torch.cuda.get_device_capability(card))]


def _has_kernels(major: int, minor: int) -> bool:
    """Compiled kernels (``sm``) run on later cards of their generation, and PTX (``compute``) on all later cards."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return any(
        (int(generation), int(revision)) <= (major, minor) and (kind == "compute" or int(generation) == major)
        for kind, generation, revision in builds
    )


def is_out_of_memory(error: RuntimeError) -> bool:
    """CUDA raises an error of its own kind, and MPS a plain one."""
    return isinstance(error, torch.OutOfMemoryError) or str(error).startswith(_MPS_IS_FULL)


def release_memory(device: torch.device) -> None:
    """Torch keeps the GPU memory that it has freed, and other processes cannot use it until it is released."""
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()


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
