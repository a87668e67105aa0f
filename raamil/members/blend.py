"""A fold's model: its members, their weights, and the rule that blends them.

A checkpoint holds all the members' states. The first member's keys are as they are, and another's start with its name.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from raamil.members import SEARCHED, member_for, members
from raamil.members.member import Member, Setup, State
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.outcome import Outcome
from raamil.selection import blending
from raamil.stats.pointing import UNAIDED, PointingTables

MEAN, LOG_ODDS = "mean", "log-odds"
"""The rules: the weighted mean of the members' outputs, or the weighted sum of their scaled logits."""


@dataclass(frozen=True)
class Blend:
    weights: Mapping[str, float]
    """By member."""
    rule: str = MEAN
    spreads: Mapping[str, float] = field(default_factory=dict)
    """What each member's logits are divided by."""
    regions_from: str = SEARCHED
    """The member whose evidence is shown."""

    @classmethod
    def of_shares(cls, settings: TrainingSettings) -> "Blend":
        """The searched member, with any others that have a fixed share."""
        return cls({SEARCHED: 1 - sum(settings.shares.values()), **settings.shares})

    @classmethod
    def alone(cls, name: str, carrying: Iterable[str] = ()) -> "Blend":
        """The members that it is ``carrying`` are in its checkpoints, and have no say yet."""
        return cls({name: 1.0, **dict.fromkeys(carrying, 0.0)}, regions_from=name)

    @classmethod
    def learnt(cls, outcome: Outcome, out_of_fold: Mapping[str, np.ndarray], truth: np.ndarray) -> "Blend":
        """From each member's (patients, width). The regions are those of the member with most say that has any."""
        (fitted,) = blending.fit_weights(outcome, list(out_of_fold.values()), truth, np.ones((1, len(truth))))
        weights = dict(zip(out_of_fold, fitted.tolist(), strict=True))
        spreads = {name: outcome.spread(outputs) for name, outputs in out_of_fold.items()}
        return cls(weights, LOG_ODDS, spreads).shown_by(weights, {})

    def shown_by(self, names: Iterable[str], pointing: PointingTables) -> "Blend":
        """With the regions of the one of these that has most say or, given marks, that learns from them.

        A few marks are easily hit by luck, so another takes its place only by pointing clearly better. Marks made on
        a model's suggestions would favour the member that suggested them, and do not count for that.
        """
        able = [name for name in names if members()[name].has_evidence]
        taught = [name for name in able if pointing and members()[name].learns_from_marks]
        shown = max(taught or able, key=self.weights.__getitem__, default=self.regions_from)
        aims = pointing.get(UNAIDED, {})
        better = [name for name in able if aims and aims[name].clear_lead > aims[shown].lead]
        return replace(self, regions_from=max(better, key=lambda name: aims[name].lead, default=shown))

    @property
    def lead(self) -> str:
        return next(iter(self.weights))

    @property
    def partners(self) -> list[str]:
        return list(self.weights)[1:]

    def mix(self, outcome: Outcome, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each member's (..., width) -> the model's."""
        weights = self.weights.items()
        if self.rule == LOG_ODDS:
            logits = [outcome.logits(outputs[name]) * weight / self.spreads[name] for name, weight in weights]
            return outcome.outputs(np.sum(logits, axis=0))
        first, *others = (weight * outputs[name] for name, weight in weights)
        return sum(others, first)

    def restored(self, checkpoint: State, setup: Setup) -> dict[str, Member]:
        rest = dict(checkpoint)
        states = {name: _taken(rest, _prefix(name)) for name in self.partners} | {self.lead: rest}
        return {name: member_for(name, setup.settings).restored(states[name], setup) for name in self.weights}


def as_partner(name: str, state: State) -> State:
    """A member's state, as it stands in the checkpoint of a model that it does not lead."""
    return {_prefix(name) + key: tensor for key, tensor in state.items()}


def _prefix(name: str) -> str:
    return f"{name}_member."


def _taken(state: State, prefix: str) -> State:
    return {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}
