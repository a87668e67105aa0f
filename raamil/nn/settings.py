"""Every training setting, declared once: its TOML key, its MLflow param and any flag's rule come from here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Interval, Le
from pydantic import AfterValidator, StrictBool

from raamil.errors import InputError
from raamil.validation import Number, Whole, validated

MODELS = ("raa", "vanilla")
OWN = "own"
"""The ``model`` of a study that searches a user's own module."""

_Count = Annotated[Whole, Ge(1)]
_Amount = Annotated[Number, Ge(0)]
_Share = Annotated[Number, Interval(ge=0, lt=1)]
_Weight = Annotated[Number, Interval(ge=0, le=1)]
_RULES: dict[Any, str] = {
    _Count: "a whole number, 1 or more",
    _Amount: "a number, 0 or more",
    _Share: "a number from 0 to below 1",
    _Weight: "a number from 0 to 1",
}


def _setting(default: Any, meaning: str, rule: str | None = None, most: int | None = None) -> Any:
    """``rule`` puts the annotation into words. ``most`` is what a machine can train, and binds only new input."""
    return field(default=default, metadata={"meaning": meaning, "rule": rule, "most": most})


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("odd")
    return value


@dataclass(frozen=True)
class OwnModel:
    """A user's own torch module: see ``own_model.py``."""

    file: str
    """The name of the file that it came from."""
    name: str
    source: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """Those that it is made with, beside ``width`` and ``classes``."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """What one fold is trained with. The defaults are the paper's recipe."""

    model: Literal["raa", "vanilla", "own"] = _setting(
        "raa", "RAA-MIL, vanilla MIL, or a module of your own", "raa or vanilla"
    )
    kernel_size: Annotated[_Count, Le(31), AfterValidator(_odd)] = _setting(
        3, "side of the RAA neighbourhood", "an odd whole number from 1 to 31"
    )
    focal_gamma: _Amount = _setting(2.0, "focal exponent")
    label_smoothing: _Share = _setting(0.05, "share of the target spread over all classes")
    learning_rate: Annotated[Number, Gt(0)] = _setting(2e-4, "AdamW's step size", "a number above 0")
    weight_decay: _Amount = _setting(0.01, "AdamW's decay")
    dropout: _Share = _setting(0.25, "dropout in the classifier")
    affinity_width: _Count = _setting(16, "hidden width of the affinity MLP", most=1024)
    attention_width: _Count = _setting(128, "width of the gated attention", most=8192)
    classifier_width: _Count = _setting(128, "hidden width of the classifier", most=8192)
    max_epochs: _Count = _setting(30, "most epochs that a fold trains for", most=10_000)
    patience: _Count = _setting(6, "epochs without a better one before a fold stops", most=10_000)
    lr_patience: _Count = _setting(3, "epochs without progress before the learning rate falls", most=10_000)
    lr_factor: Annotated[_Share, Gt(0)] = _setting(
        0.5, "what the learning rate is then multiplied by", "a number between 0 and 1"
    )
    standardise: StrictBool = _setting(False, "scale each feature by the training patients'", "true or false")
    token_share: Annotated[_Weight, Gt(0)] = _setting(
        1.0, "share of a bag's tokens in a training step", "a number above 0, up to 1"
    )
    epoch_rule: Literal["f1", "loss"] = _setting("f1", "what the kept epoch is best at", "f1 or loss")
    gate_start: _Weight = _setting(0.0, "the RAA gate before training")
    gate_learning_rate: _Amount = _setting(0.0, "the gate's own step size, or 0 for learning_rate")
    layer: Annotated[Whole, Interval(ge=0, le=200)] = _setting(
        0, "the encoder's layer that is attended to, or 0 for its last", "a whole number from 0 to 200"
    )
    own_model: OwnModel | None = None
    """No setting: only ``--model`` can give it."""
    shares: Mapping[str, float] = field(default_factory=dict, hash=False)
    """No setting: other members' fixed shares of the output, which only a stored study can have."""

    def __post_init__(self) -> None:
        for name in SETTINGS:
            object.__setattr__(self, name, checked(name, getattr(self, name)))

    @property
    def uses_raa(self) -> bool:
        return uses_raa(self.model)

    @property
    def params(self) -> dict[str, Any]:
        """As MLflow shows them."""
        return {name: getattr(self, name) for name in SETTINGS} | (
            dict(self.own_model.keywords) if self.own_model else {}
        )

    @property
    def network_name(self) -> str:
        return f"{OWN} {self.own_model.name}" if self.own_model else self.model


SETTINGS = {setting.name: setting for setting in fields(TrainingSettings) if setting.metadata}


def uses_raa(model: str) -> bool:
    return model == "raa"


def model_for(*, placed: bool) -> Literal["raa", "vanilla"]:
    """Region-affinity attention needs to know which tokens are neighbours."""
    return "raa" if placed else "vanilla"


def checked(name: str, value: Any) -> Any:
    """``value`` in the setting's own type, or an error that states the setting's rule."""
    setting = SETTINGS[name]
    return validated(setting.type, value, name, setting.metadata["rule"] or _RULES[setting.type])


def bounded(name: str, value: Any) -> Any:
    """``checked``, and within what a machine can train. This is for new input: what is stored opens at any size."""
    if (name, value) == ("model", OWN):
        raise InputError("model must be raa or vanilla. A module of your own is given with --model FILE.py:CLASS.")
    value, most = checked(name, value), SETTINGS[name].metadata["most"]
    return value if most is None else validated(Annotated[int, Le(most)], value, name)
