"""A fold's model: its members, their weights, and the rule that blends them.

A checkpoint holds all the members' states. The first member's keys are as they are, and another's start with its name.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from raamil.members import SEARCHED, members
from raamil.members.member import Member, Setup, State
from raamil.nn.settings import TrainingSettings


@dataclass(frozen=True)
class Blend:
    weights: Mapping[str, float]
    """By member."""
    rule: str = "mean"
    """The weighted mean of the members' probabilities."""

    @classmethod
    def of_shares(cls, settings: TrainingSettings, names: Iterable[str]) -> "Blend":
        """The searched member, with those of ``names`` that have a share under these settings."""
        shares = {name: share for name in names if (share := members()[name].share(settings))}
        return cls({SEARCHED: 1 - sum(shares.values()), **shares})

    @classmethod
    def alone(cls, name: str) -> "Blend":
        return cls({name: 1.0})

    @property
    def lead(self) -> str:
        return next(iter(self.weights))

    @property
    def partners(self) -> list[str]:
        return list(self.weights)[1:]

    def mix(self, probabilities: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each member's (..., classes) -> the model's."""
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
