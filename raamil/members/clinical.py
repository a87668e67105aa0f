"""The member for clinical columns: a regression, whose scaling and filling of blanks are fitted too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from raamil.features.view import View
from raamil.members import CLINICAL
from raamil.members.case import Case
from raamil.members.member import FittedMember, Opinion, Setup, State, Words
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.outcome import Outcome
from raamil.stats.scores import ratio
from raamil.tables.covariates import FEWEST_PATIENTS

MOST_DEVIATIONS = 5
"""A value further from the mean counts as this far, so that one slip of the pen does not decide a patient."""


@dataclass(frozen=True)
class Clinical(FittedMember):
    """A missing value counts as the training patients' mean."""

    name = CLINICAL

    outcome: Outcome
    centre: np.ndarray
    scale: np.ndarray
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def shares_the_scale(cls, view: View) -> bool:
        return False

    @classmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words:
        about = (
            f"The clinical member is a {outcome.regression} on the standardised clinical variables, in which a "
            "missing value counts as the training patients' mean."
        )
        return Words("Clinical variables", "the clinical variables", about)

    @classmethod
    def fit(cls, cases: Sequence[Case], truth: np.ndarray, outcome: Outcome) -> Self:
        values = np.array([case.clinical.numbers for case in cases])
        known = (~np.isnan(values)).sum(axis=0)
        known = known * (known >= FEWEST_PATIENTS)  # The mean of fewer would give their values away.
        centre = ratio(np.nansum(values, axis=0), known, 0)
        variance = ratio(np.nansum(np.square(values - centre), axis=0), known, 0)
        scale = ratio(np.ones(len(known)), np.sqrt(variance), 0)
        return cls(outcome, centre, scale, *outcome.fit_linear(_standard(values, centre, scale), truth))

    def state(self) -> State:
        return {name: torch.tensor(getattr(self, name)).contiguous() for name in ("centre", "scale", "weight", "bias")}

    @classmethod
    def restored(cls, state: State, setup: Setup) -> Self:
        return cls(setup.outcome, **{name: tensor.numpy() for name, tensor in state.items()})

    def opinion(self, case: Case) -> Opinion:
        standard = _standard(case.clinical.numbers, self.centre, self.scale)
        return Opinion(self.outcome.outputs(self.weight @ standard + self.bias))


def _standard(values: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.nan_to_num((values - centre) * scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
