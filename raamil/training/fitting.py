"""Fitting a member that needs no gradient steps, once for each fold."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from raamil.cohort.patients import FOLDS
from raamil.features.tokeniser import repeatable_inference
from raamil.members.case import Case
from raamil.members.member import FittedMember
from raamil.outcomes.outcome import Outcome
from raamil.selection.learning_curve import subsample


def fit_folds(
    member: type[FittedMember],
    cases: Sequence[Case],
    truth: np.ndarray,
    folds: np.ndarray,
    outcome: Outcome,
    share: float = 1,
) -> tuple[list[FittedMember], np.ndarray]:
    """Each fold's member, fitted on a ``share`` of its training patients; and each patient's out-of-fold output."""
    training = [subsample(outcome.strata(truth), folds != fold, share) for fold in range(FOLDS)]
    with repeatable_inference():
        fitted = [member.fit(list(compress(cases, chosen)), truth[chosen], outcome) for chosen in training]
        return fitted, np.array([fitted[fold].opinion(case).output for case, fold in zip(cases, folds, strict=True)])


def in_patients_order(by_fold: Sequence[np.ndarray], folds: np.ndarray) -> np.ndarray:
    """Each fold's rows, put back where its patients stand in ``folds``."""
    return np.vstack(by_fold)[np.argsort(np.argsort(folds, kind="stable"))]
