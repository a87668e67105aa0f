"""A study's development patients, as its members and its fold jobs take them. No hold-out patient gets in here."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from raamil.features.tokeniser import Tokeniser
from raamil.members import members
from raamil.members.blend import Blend
from raamil.members.case import Case, mean_token
from raamil.members.member import Setup
from raamil.members.networks import NetworkMember
from raamil.nn.settings import TrainingSettings
from raamil.training.jobs import DevelopmentBag, FoldJob, Partner
from search.study.plan import Plan


class Jobs:
    def __init__(self, plan: Plan, tokeniser: Tokeniser) -> None:
        self.plan = plan
        self.tokeniser = tokeniser
        self.cases = [Case.of_cache(tokeniser, patient.token_keys) for patient in plan.development]
        self.truth = np.array([plan.classes.index(patient.label) for patient in plan.development])
        self.folds = np.array([patient.fold for patient in plan.development])
        self.partners: Mapping[str, Sequence[Partner]] = {}
        """By member and fold. They are trained before the search."""

    @property
    def mean_tokens(self) -> np.ndarray:
        return np.array([case.derived(mean_token) for case in self.cases])

    def setup(self, settings: TrainingSettings) -> Setup:
        return Setup(settings, self.tokeniser, len(self.plan.classes))

    def blend(self, settings: TrainingSettings) -> Blend:
        """That of a trial with these settings."""
        return Blend.of_shares(settings, self.plan.members)

    def job(self, settings: TrainingSettings, fold: int, blend: Blend | None = None) -> FoldJob:
        """A trial's fold, or with ``blend`` a baseline's."""
        blend = blend or self.blend(settings)
        network = cast(type[NetworkMember], members()[blend.lead])
        settings, own = network.recipe(settings, self.tokeniser), network.own_tokeniser(self.tokeniser)
        rows = zip(self.plan.development, self.truth.tolist(), self.folds.tolist(), strict=True)
        return FoldJob(
            cache=own.caches[own.index_of(settings.layer)],
            bags=tuple(DevelopmentBag(own.view.entries(p.token_keys), label, number) for p, label, number in rows),
            classes=len(self.plan.classes),
            fold=fold,
            settings=settings,
            seed=self.plan.seed,
            blend=blend,
            partners={name: self.partners[name][fold] for name in blend.partners},
        )
