"""Asking Optuna for the next trial's values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from raamil.files import derived_seed
from search.study.space import Space, first_values, searched


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna logs each study and trial, which raamil reports itself. Also works as a decorator."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


def distributions(space: Space) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for name, entry in sorted(searched(space).items()):
        if isinstance(entry, list):
            found[name] = CategoricalDistribution(entry)
        else:
            found[name] = (IntDistribution if isinstance(entry["low"], int) else FloatDistribution)(**entry)
    return found


@quiet_optuna()
def propose(
    space: Space, earlier: Sequence[FrozenTrial], seed: int, first: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The values that TPE suggests after the ``earlier`` trials.

    It is asked in a scratch study, so that the stored one gains a trial in a single write. It is
    seeded afresh for each trial, so that a resumed study goes on as an unbroken one would. It counts
    running trials as poor ones (the constant liar), so that trials in flight do not crowd one spot.
    """
    if not earlier:
        return first_values(space, first)
    sampler = optuna.samplers.TPESampler(seed=derived_seed("trial", seed, len(earlier)), constant_liar=True)
    scratch = optuna.create_study(direction="maximize", sampler=sampler)
    scratch.add_trials(earlier)
    return scratch.ask(distributions(space)).params
