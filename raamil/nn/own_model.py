"""A user's own torch module, run from the stored text of its file.

__init__(self, *, width, classes, ...)
forward(tokens (N, width), places (N, 3)) -> logits (classes,), and evidence (N,) or None
"""

import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from raamil.errors import InputError
from raamil.files import fingerprint
from raamil.nn.network import Standardiser
from raamil.nn.settings import OwnModel, TrainingSettings

_RETURNS = "forward must return two things: logits of shape (classes,), and evidence of shape (N,) or None"


class OwnNetwork(nn.Module):
    """The user's module, behind all that the trainer asks of a network."""

    raa = None

    def __init__(self, settings: TrainingSettings, *, width: int, classes: int) -> None:
        super().__init__()
        assert settings.own_model is not None
        self.model = settings.own_model
        self.classes = classes
        self.standardiser = Standardiser(width) if settings.standardise else None
        with blamed_on(self.model, "__init__"):
            self.module = class_of(self.model)(width=width, classes=classes, **self.model.keywords)

    def forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        return self.with_evidence(tokens, places)[0]

    def with_evidence(self, tokens: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and each token's share. Evidence that is no shares already goes through a softmax."""
        tokens = (tokens if self.standardiser is None else self.standardiser(tokens)).flatten(0, 1)
        with blamed_on(self.model, "forward", f" on a bag of {len(tokens):,} tokens"):
            output = self.module(tokens, places)
            if not (isinstance(output, tuple | list) and len(output) == 2):
                raise TypeError(_RETURNS)
            logits = output[0]
            evidence = tokens.new_zeros(len(tokens)) if output[1] is None else output[1].detach()
            if (logits.shape, evidence.shape) != ((self.classes,), (len(tokens),)):
                raise TypeError(f"{_RETURNS}, and not {tuple(logits.shape)} and {tuple(evidence.shape)}")
        are_shares = (evidence >= 0).all() & ((evidence.sum() - 1).abs() < 1e-3)
        return logits, torch.where(are_shares, evidence, evidence.float().softmax(0))


def class_of(model: OwnModel) -> type[nn.Module]:
    with blamed_on(model):
        found = getattr(_module(model.source), model.name, None)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(
            f"{model.file} has no subclass of torch.nn.Module called {model.name}. Check --model FILE.py:CLASS."
        )
    return found


def keywords_of(model: OwnModel) -> dict[str, Any]:
    """The further keywords that the class takes, with their defaults."""
    parameters = inspect.signature(class_of(model)).parameters.values()
    named = [each for each in parameters if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return {each.name: each.default for each in named if each.name not in ("width", "classes")}


@contextmanager
def blamed_on(model: OwnModel, method: str = "", when: str = "") -> Iterator[None]:
    """An error becomes one that names the user's line: where it arose, or else where ``method`` begins."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        name = file_name(model.source)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        if isinstance(error, SyntaxError) and error.filename == name:
            lines = [error.lineno]
        elif not lines and method:
            code = inspect.unwrap(getattr(class_of(model), method)).__code__
            lines = [code.co_firstlineno] if code.co_filename == name else []
        line = lines[-1] if lines else None
        where = (
            f"{model.file}, line {line} ({''.join(model.source.splitlines()[line - 1 : line]).strip()})"
            if line
            else model.file
        )
        fix = "Bound the bags with --max-tiles" if "memory" in repr(error).lower() else "Correct that, and run it again"
        cause = error.msg if isinstance(error, SyntaxError) else " ".join(str(error).split())[:400]
        raise InputError(f"{where}: {model.name} fails{when}, with {type(error).__name__}: {cause}. {fix}.") from None


def file_name(source: str) -> str:
    return f"<own model {fingerprint(source)[:12]}>"


@cache
def _module(source: str) -> ModuleType:
    module, name = ModuleType(f"own_model_{fingerprint(source)[:12]}"), file_name(source)
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    sys.modules[module.__name__] = module  # Dataclasses look themselves up there.
    exec(compile(source, name, "exec"), vars(module))
    return module
