"""Optuna's side of a study: asking it for a trial's values, and opening its store, unless that is another's."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from raamil.errors import InputError
from raamil.files import derived_seed
from search.redaction import redacted
from search.stores.locations import sqlite_uri
from search.stores.locks import database_lock
from search.stores.sqlite_stores import create_once
from search.study.space import Space, first_values, searched
from search.study.stored import StoredStudy

_STORE = "raamil.optuna_store"
_OWNER = "raamil.id"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.WARNING)  # raamil reports each trial itself.


def distributions(space: Space) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for name, entry in sorted(searched(space).items()):
        if isinstance(entry, list):
            found[name] = CategoricalDistribution(entry)
        else:
            found[name] = (IntDistribution if isinstance(entry["low"], int) else FloatDistribution)(**entry)
    return found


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


class OptunaStudy:
    """Trials are addressed by number, so that a later process can end one that an earlier one began."""

    def __init__(self, storage: RDBStorage, study: optuna.Study) -> None:
        self._storage = storage
        self._study = study
        self._id = storage.get_study_id_from_name(study.study_name)

    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def running(self) -> list[FrozenTrial]:
        return [trial for trial in self.trials() if trial.state == TrialState.RUNNING]

    def add(self, values: dict[str, Any], distributions: dict[str, BaseDistribution]) -> None:
        self._study.add_trial(create_trial(state=TrialState.RUNNING, params=values, distributions=distributions))

    def tell(self, number: int, state: str, scores: Sequence[float]) -> None:
        """TPE ranks a pruned trial by how far it got and by its mean there, so those are reported too."""
        trial = self._storage.get_trial_id_from_study_id_trial_number(self._id, number)
        means = [sum(scores[: fold + 1]) / (fold + 1) for fold in range(len(scores))]
        for fold, mean in enumerate(means):
            self._storage.set_trial_intermediate_value(trial, fold, mean)
        self._study.tell(number, means[-1] if state == "complete" else None, _STATES[state])


def open_storage(home: Path, url: str | None) -> RDBStorage:
    if url is None:
        create_once(home / "optuna.db", lambda new: RDBStorage(sqlite_uri(new)).engine.dispose())
        url = sqlite_uri(home / "optuna.db")
    options = {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else {"pool_pre_ping": True}
    with database_lock(url):  # Two first users would both create the tables.
        return RDBStorage(url, engine_kwargs=options)


def remembered_storage(study: StoredStudy) -> str | None:
    """The database server that the study began with. Its password is not stored: the driver has its own sources."""
    where = study.tag(_STORE) or ""
    return where.replace(":***@", "@") if "://" in where else None


def open_optuna_study(study: StoredStudy, url: str | None) -> OptunaStudy:
    if url is not None and url.partition("://")[2] == study.tracker.uri.partition("://")[2]:
        raise InputError("--storage is MLflow's own database, which Optuna cannot share. Give it a second one.")
    storage = open_storage(study.tracker.location.home, url)
    name = study.plan.name
    where = redacted(url or "optuna.db")
    started = study.trials_started
    if not started:
        with suppress(optuna.exceptions.DuplicatedStudyError):
            optuna.create_study(storage=storage, study_name=name, direction="maximize")
    with suppress(KeyError):  # No such study there.
        trials = optuna.load_study(study_name=name, storage=storage)
        if _OWNER not in trials.user_attrs and not trials.trials:
            trials.set_user_attr(_OWNER, study.plan.id)
        # Optuna gains each trial first, so a kill can leave it one ahead.
        if trials.user_attrs.get(_OWNER) == study.plan.id and len(trials.trials) - started in (0, 1):
            if study.tag(_STORE) is None:
                study.set_tags({_STORE: where})
            return OptunaStudy(storage, trials)
    began = f" It began with the store {study.tag(_STORE)}." if study.tag(_STORE) else ""
    raise InputError(
        f'The Optuna store {where} and the MLflow store do not belong together for the study "{name}".{began} '
        "Give the --storage and MLFLOW_TRACKING_URI that it was made with, restore both from one backup, "
        "or use another --study."
    )
