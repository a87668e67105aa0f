"""A fold's model: its members, their weights, and the rule that blends them.

A checkpoint holds all the members' states. The first member's keys are as they are, and another's start with its name.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from raamil.members import SEARCHED, members
from raamil.members.member import Member, Setup, State
from raamil.nn.settings import TrainingSettings
from raamil.stats import blending

MEAN, LOG_ODDS = "mean", "log-odds"
"""The rules: the weighted mean of the members' probabilities, or the weighted sum of their scaled log-odds."""


@dataclass(frozen=True)
class Blend:
    weights: Mapping[str, float]
    """By member."""
    rule: str = MEAN
    spreads: Mapping[str, float] = field(default_factory=dict)
    """What each member's log-odds are divided by."""
    regions_from: str = SEARCHED
    """The member whose evidence is shown."""

    @classmethod
    def of_shares(cls, settings: TrainingSettings, names: Iterable[str]) -> "Blend":
        """The searched member, with those of ``names`` that have a share under these settings."""
        shares = {name: share for name in names if (share := members()[name].share(settings))}
        return cls({SEARCHED: 1 - sum(shares.values()), **shares})

    @classmethod
    def alone(cls, name: str, carrying: Iterable[str] = ()) -> "Blend":
        """The members that it is ``carrying`` are in its checkpoints, and have no say yet."""
        return cls({name: 1.0, **dict.fromkeys(carrying, 0.0)}, regions_from=name)

    @classmethod
    def learnt(cls, out_of_fold: Mapping[str, np.ndarray], truth: np.ndarray) -> "Blend":
        """From each member's (patients, classes). The regions are those of the member with most say that has any."""
        (fitted,) = blending.fit_weights(list(out_of_fold.values()), truth, np.ones((1, len(truth))))
        weights = dict(zip(out_of_fold, fitted.tolist(), strict=True))
        spreads = {name: blending.spread(own) for name, own in out_of_fold.items()}
        shown = max((name for name in weights if members()[name].has_evidence), key=weights.__getitem__)
        return cls(weights, LOG_ODDS, spreads, shown)

    @property
    def lead(self) -> str:
        return next(iter(self.weights))

    @property
    def partners(self) -> list[str]:
        return list(self.weights)[1:]

    def mix(self, probabilities: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each member's (..., classes) -> the model's."""
        if self.rule == LOG_ODDS:
            odds = (blending.log_odds(probabilities[name]) * w / self.spreads[name] for name, w in self.weights.items())
            return softmax(sum(odds), axis=-1)
        first, *others = (weight * probabilities[name] for name, weight in self.weights.items())
        return sum(others, first)

    def restored(self, checkpoint: State, setup: Setup) -> dict[str, Member]:
        rest = dict(checkpoint)
        states = {name: _taken(rest, _prefix(name)) for name in self.partners} | {self.lead: rest}
        return {name: members()[name].restored(states[name], setup) for name in self.weights}


def as_partner(name: str, state: State) -> State:
    """A member's state, as it stands in the checkpoint of a model that it does not lead."""
    return {_prefix(name) + key: tensor for key, tensor in state.items()}


def _prefix(name: str) -> str:
    return f"{name}_member."


def _taken(state: State, prefix: str) -> State:
    return {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}
