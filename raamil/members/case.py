"""All that a member is handed of one patient."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from raamil.cohort.patients import Patient
from raamil.features.tokeniser import Encoding, Tokeniser, on_this_machine
from raamil.files import fingerprint
from raamil.images.marks import Mark
from raamil.images.positions import Frame
from raamil.nn.bag import Bag
from raamil.sources.source import Source
from raamil.tables.covariates import NO_VALUES, ClinicalValues

Value = TypeVar("Value")


class Case:
    """A patient's bag under the model's own ``tokeniser``, or under another that a member asks for.

    Only a training patient has ``marks``.
    """

    def __init__(
        self,
        tokeniser: Tokeniser,
        read: Callable[[Tokeniser], Bag],
        sources: Sequence[Source] = (),
        marks: Sequence[Mark] = (),
        clinical: ClinicalValues = NO_VALUES,
    ) -> None:
        self.tokeniser = tokeniser
        self._read = read
        self.sources = sources
        self.marks = marks
        self.clinical = clinical
        self._derived: dict[Hashable, Any] = {}

    @classmethod
    def of_sources(
        cls,
        tokeniser: Tokeniser,
        sources: Sequence[Source],
        clinical: ClinicalValues = NO_VALUES,
        encoding: Encoding = on_this_machine,
    ) -> "Case":
        """For a prediction. Each tile is encoded once, for all of the tokeniser's riders."""
        bags: dict[str, Bag] = {}

        def read(wanted: Tokeniser) -> Bag:
            reader = next((each for each in tokeniser.in_one_pass if each.covers(wanted)), wanted)
            if _name(reader) not in bags:
                leader = tokeniser if reader in tokeniser.in_one_pass else reader
                bags.update(zip(map(_name, leader.in_one_pass), leader.bags(sources, encoding), strict=True))
            return reader.part_of(bags[_name(reader)], wanted)

        return cls(tokeniser, read, sources, clinical=clinical)

    @classmethod
    def of_cache(
        cls,
        tokeniser: Tokeniser,
        patient: Patient,
        marks: Sequence[Mark] = (),
        clinical: ClinicalValues = NO_VALUES,
        placed: bool = False,
    ) -> "Case":
        """For training. The bag is read whenever it is asked for and never kept, so a cohort need not fit in memory.

        Its tokens have their boxes only if there are marks to find, or it is asked for as ``placed``.
        """
        sources = patient.sources_by_key
        frames: dict[str, tuple[Frame, ...]] = {}

        def read(wanted: Tokeniser) -> Bag:
            bag = wanted.cached_bag(patient.token_keys)
            if (marks or placed) and (view := _name(wanted)) not in frames:
                frames[view] = wanted.frames(sources)
            return replace(bag, frames=frames[view]) if frames else bag

        return cls(tokeniser, read, sources, marks, clinical)

    def bag(self, tokeniser: Tokeniser | None = None) -> Bag:
        """With all the view's layers side by side."""
        return self._read(tokeniser or self.tokeniser)

    def derived(self, function: Callable[..., Value], *arguments: Hashable) -> Value:
        """``function(case, *arguments)``, computed once for all the folds and members. It should be small."""
        if (function, arguments) not in self._derived:
            self._derived[function, arguments] = function(self, *arguments)
        return self._derived[function, arguments]


def _name(tokeniser: Tokeniser) -> str:
    return fingerprint(tokeniser.view.changes())


def mean_token(case: Case) -> np.ndarray:
    return case.tokeniser.layer_of(case.bag()).mean_token()


def token_count(case: Case) -> int:
    return len(case.bag().tokens)
