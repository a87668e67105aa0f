"""Every training setting, declared once: its TOML key, its MLflow param and any flag's rule come from here."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from raamil.errors import InputError

MODELS = ("raa", "vanilla")
EPOCH_RULES = ("f1", "loss")


def _setting(default: Any, meaning: str, rule: str, holds: Callable[[Any], bool], most: int | None = None) -> Any:
    return field(default=default, metadata={"meaning": meaning, "rule": rule, "holds": holds, "most": most})


def _count(default: int, meaning: str, most: int = 10_000) -> Any:
    return _setting(default, meaning, "a whole number, 1 or more", lambda value: value >= 1, most)


def _weight(default: float, meaning: str) -> Any:
    return _setting(default, meaning, "a number from 0 to 1", lambda value: 0 <= value <= 1)


def _share(default: float, meaning: str) -> Any:
    return _setting(default, meaning, "a number from 0 to below 1", lambda value: 0 <= value < 1)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """What one fold is trained with. The defaults are the paper's recipe, and a stored study relies on them."""

    model: str = _setting("raa", "RAA-MIL or vanilla MIL", "raa or vanilla", lambda value: value in MODELS)
    kernel_size: int = _setting(
        3, "side of the RAA neighbourhood", "an odd whole number from 1 to 31", range(1, 32, 2).__contains__
    )
    focal_gamma: float = _setting(2.0, "focal exponent", "a number, 0 or more", lambda value: value >= 0)
    label_smoothing: float = _share(0.05, "share of the target spread over all classes")
    learning_rate: float = _setting(2e-4, "AdamW's step size", "a number above 0", lambda value: value > 0)
    weight_decay: float = _setting(0.01, "AdamW's decay", "a number, 0 or more", lambda value: value >= 0)
    dropout: float = _share(0.25, "dropout in the classifier")
    affinity_width: int = _count(16, "hidden width of the affinity MLP", most=1024)
    attention_width: int = _count(128, "width of the gated attention", most=8192)
    classifier_width: int = _count(128, "hidden width of the classifier", most=8192)
    max_epochs: int = _count(30, "most epochs that a fold trains for")
    patience: int = _count(6, "epochs without a better one before a fold stops")
    lr_patience: int = _count(3, "epochs without progress before the learning rate falls")
    lr_factor: float = _setting(
        0.5, "what the learning rate is then multiplied by", "a number between 0 and 1", lambda v: 0 < v < 1
    )
    standardise: bool = _setting(False, "scale each feature by the training patients'", "true or false", lambda _: True)
    token_share: float = _setting(
        1.0, "share of a bag's tokens in a training step", "a number above 0, up to 1", lambda value: 0 < value <= 1
    )
    epoch_rule: str = _setting("f1", "what the kept epoch is best at", "f1 or loss", EPOCH_RULES.__contains__)
    gate_start: float = _weight(0.0, "the RAA gate before training")
    gate_learning_rate: float = _setting(
        0.0, "the gate's own step size, or 0 for learning_rate", "a number, 0 or more", lambda value: value >= 0
    )
    layer: int = _setting(
        0,
        "the encoder's layer that is attended to, or 0 for its last",
        "a whole number from 0 to 200",
        lambda value: 0 <= value <= 200,
    )
    linear_weight: float = _weight(0.0, "the linear member's share of the probabilities")

    def __post_init__(self) -> None:
        for name in SETTINGS:
            object.__setattr__(self, name, checked(name, getattr(self, name)))


SETTINGS = {setting.name: setting for setting in fields(TrainingSettings)}


def checked(name: str, value: Any) -> Any:
    """``value`` in the setting's own type, or an error that states the setting's rule."""
    setting = SETTINGS[name]
    kind: Any = type(setting.default)
    if kind in (str, bool):
        fits = isinstance(value, kind)
    else:
        number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max
        fits = number and kind(value) == value
    if not (fits and setting.metadata["holds"](kind(value))):
        raise InputError(f"{name} must be {setting.metadata['rule']}, not {value!r}.")
    return kind(value)


def bounded(name: str, value: Any) -> Any:
    """``checked``, and within what a machine can train. This is for new input: what is stored opens at any size."""
    value, most = checked(name, value), SETTINGS[name].metadata["most"]
    if most is not None and value > most:
        raise InputError(f"{name} must be at most {most:,}, not {value:,}.")
    return value
