"""A study's development patients, as its members and its fold jobs take them. No hold-out patient gets in here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

from raamil.cohort.manifest import Cohort
from raamil.cohort.patients import FOLDS
from raamil.features.tokeniser import Tokeniser
from raamil.members import SEARCHED, member_for
from raamil.members.blend import Blend
from raamil.members.case import Case
from raamil.members.member import Setup
from raamil.members.networks import NetworkMember
from raamil.nn.settings import TrainingSettings
from raamil.training.jobs import DevelopmentBag, FoldJob, Partner
from search.study.plan import Plan
from search.study.space import corners

_STEP_VALUES, _WORKER_VALUES = 30_000, 300_000_000
"""The least that a training step costs, and a worker's start: as the values of tokens that take as long to train on."""


class Jobs:
    def __init__(self, plan: Plan, tokeniser: Tokeniser, cohort: Cohort) -> None:
        self.plan = plan
        self.tokeniser = tokeniser
        patients = {patient.id: patient for patient in cohort.patients}
        self.cases = [
            Case.of_cache(tokeniser, patients[one.id], one.marks, plan.covariates.read(one.covariates))
            for one in plan.development
        ]
        self.truth = plan.outcome.truth(plan.development)
        self.folds = plan.folds
        self.partners: Mapping[str, Sequence[Partner]] = {}
        """By member and fold. They are trained before the search."""

    def workers_worth_starting(self, trials: int) -> int:
        """A worker takes seconds to start, which a small study never gains back."""
        cache, view = self.tokeniser.cache, self.tokeniser.view
        bags = (view.entries(patient.token_keys) for patient in self.plan.development)
        epoch = sum(max(sum(cache.counts(keys)) * cache.width, _STEP_VALUES) for keys in bags)
        return math.ceil(epoch * corners(self.plan.space)[1].max_epochs * FOLDS * trials / _WORKER_VALUES)

    def blend(self, settings: TrainingSettings) -> Blend:
        """That of a trial with these settings."""
        if self.plan.learnt:
            return Blend.alone(SEARCHED, carrying=self.plan.learnt)
        return Blend.of_shares(settings)

    def job(self, settings: TrainingSettings, fold: int, blend: Blend | None = None) -> FoldJob:
        """A trial's fold, or with ``blend`` a baseline's."""
        blend = blend or self.blend(settings)
        network = cast(type[NetworkMember], member_for(blend.lead, settings))
        settings = network.recipe(Setup(settings, self.tokeniser, self.plan.outcome))
        tokeniser = network.tokeniser_for(self.tokeniser)
        rows = zip(self.plan.development, map(_hashable, self.truth.tolist()), self.folds.tolist(), strict=True)
        return FoldJob(
            cache=tokeniser.caches[tokeniser.index_of(settings.layer)],
            bags=tuple(
                DevelopmentBag(tokeniser.view.entries(p.token_keys), truth, number) for p, truth, number in rows
            ),
            outcome=self.plan.outcome,
            fold=fold,
            settings=settings,
            seed=self.plan.options.seed,
            blend=blend,
            partners={name: self.partners[name][fold] for name in blend.partners},
        )


def _hashable(truth: Any) -> Any:
    return tuple(truth) if isinstance(truth, list) else truth
