"""What a member is: a part of a fold's model, which turns a patient into an output, such as class probabilities.

To add one, put a subclass of ``FittedMember`` or ``NetworkMember`` with a ``name`` in a new module of this folder.
The studies of a preset that lists it then train it, score it as a baseline, describe it, and may blend it in.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from raamil.features.tokeniser import Tokeniser
from raamil.features.view import View
from raamil.members.case import Case
from raamil.nn.settings import TrainingSettings
from raamil.outcomes.outcome import Outcome

State = dict[str, Tensor]


@dataclass(frozen=True)
class Opinion:
    output: np.ndarray
    """(the outcome's width,)."""
    evidence: np.ndarray | None = None
    """Each token's share of what decided it, from a member that can tell: (tokens,), or (tokens, classes)."""


@dataclass(frozen=True)
class Words:
    """What the report says of a member."""

    title: str
    """In a table."""
    phrase: str
    """In a sentence."""
    about: str
    """Whole sentences on what it is, for the report."""


@dataclass(frozen=True)
class Setup:
    """What the members of one model have in common."""

    settings: TrainingSettings
    tokeniser: Tokeniser
    outcome: Outcome


class Member(ABC):
    """An instance is one fold's, fitted on that fold's training patients."""

    name: ClassVar[str]
    """Stored studies and models know it by this."""
    predicts: ClassVar[type] = Outcome
    """A study of another kind of outcome leaves it out."""
    is_network: ClassVar[bool] = False
    has_evidence: ClassVar[bool] = False
    learns_from_marks: ClassVar[bool] = False
    reads_the_patient: ClassVar[bool] = True
    """Only such a member is in a blend that is learnt."""
    wants_earlier_layers: ClassVar[bool] = False
    """Whether the bags should also hold the encoder's layers a third and two thirds of the way."""

    @classmethod
    def tokeniser_for(cls, tokeniser: Tokeniser) -> Tokeniser:
        """The one whose bags it takes, given the study's."""
        return tokeniser

    @classmethod
    def shares_the_scale(cls, view: View) -> bool:
        """Whether it gains by the scout's choice of scale, so that its corrected figure must pay for that."""
        return True

    @classmethod
    @abstractmethod
    def words(cls, settings: TrainingSettings, outcome: type[Outcome]) -> Words: ...

    @classmethod
    @abstractmethod
    def restored(cls, state: State, setup: Setup) -> Self: ...

    @abstractmethod
    def opinion(self, case: Case) -> Opinion: ...


class FittedMember(Member):
    """One that needs no gradient steps. The driver fits it once for each fold, and it serves every trial."""

    @classmethod
    @abstractmethod
    def fit(cls, cases: Sequence[Case], truth: np.ndarray, outcome: Outcome) -> Self: ...

    @abstractmethod
    def state(self) -> State:
        """Its part of a checkpoint. The tensors must have the same shapes in every fold."""
