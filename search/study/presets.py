"""The recipes that ``--preset`` names. Each is made of ordinary settings, which ``--config`` and flags override."""

from dataclasses import dataclass, field
from typing import Any

from search.study.space import Space


@dataclass(frozen=True)
class Preset:
    members: tuple[str, ...]
    """Those that it trains beside the searched one. Each is a baseline, and may be in the blend if that is learnt."""
    space: Space = field(default_factory=dict)
    """Its changes to the default space."""
    first: dict[str, Any] = field(default_factory=dict)
    """Trial 0's values, where they are not the settings' defaults."""
    adapts: bool = False
    """Whether it scouts for the scale, searches the layer and learns the blend, all of which depend on the cohort."""


PAPER = "paper"
PRESETS = {
    PAPER: Preset(members=("logistic", "majority")),
    "auto": Preset(
        members=("paper", "detector", "linear", "logistic", "majority"),
        space={
            "model": ["raa", "vanilla"],
            "kernel_size": [3, 5],
            "focal_gamma": {"low": 0.0, "high": 2.0, "log": False},
            "learning_rate": {"low": 1e-4, "high": 1e-3, "log": True},
            "standardise": True,
            "token_share": 0.25,
            "epoch_rule": "loss",
            "patience": 4,
            "gate_start": 0.25,
            "gate_learning_rate": 0.003,
        },
        first={"model": "vanilla", "focal_gamma": 0.0, "learning_rate": 4e-4},
        adapts=True,
    ),
}
