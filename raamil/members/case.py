"""All that a member is handed of one patient."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from raamil.features.tokeniser import Tokeniser
from raamil.files import fingerprint
from raamil.nn.bag import Bag
from raamil.sources.source import Source

Value = TypeVar("Value")


class Case:
    """A patient's bag under the model's own ``tokeniser``, or under another that a member asks for."""

    def __init__(self, tokeniser: Tokeniser, read: Callable[[Tokeniser], Bag]) -> None:
        self.tokeniser, self._read = tokeniser, read
        self._derived: dict[Hashable, Any] = {}

    @classmethod
    def of_sources(cls, tokeniser: Tokeniser, sources: Sequence[Source]) -> "Case":
        """For a prediction. The files are encoded once for each view."""
        bags: dict[str, Bag] = {}

        def read(own: Tokeniser) -> Bag:
            if (view := fingerprint(own.view.changes())) not in bags:
                bags[view] = own.bag(sources)
            return bags[view]

        return cls(tokeniser, read)

    @classmethod
    def of_cache(cls, tokeniser: Tokeniser, token_keys: Sequence[str]) -> "Case":
        """For training. The bag is read whenever it is asked for and never kept, so a cohort need not fit in memory."""
        return cls(tokeniser, lambda own: own.cached_bag(token_keys))

    def bag(self, tokeniser: Tokeniser | None = None) -> Bag:
        """With all the view's layers side by side."""
        if tokeniser is None or tokeniser.view == self.tokeniser.view:
            return self._read(self.tokeniser)
        if self.tokeniser.covers(tokeniser):
            return self.tokeniser.layer_of(self._read(self.tokeniser))
        return self._read(tokeniser)

    def derived(self, function: Callable[..., Value], *arguments: Hashable) -> Value:
        """``function(case, *arguments)``, computed once for all the folds and members. It should be small."""
        if (function, arguments) not in self._derived:
            self._derived[function, arguments] = function(self, *arguments)
        return self._derived[function, arguments]


def mean_token(case: Case) -> np.ndarray:
    return case.tokeniser.layer_of(case.bag()).mean_token()
