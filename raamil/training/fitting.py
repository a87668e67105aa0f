"""Fitting a member that needs no gradient steps, once for each fold."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from raamil.cohort.patients import FOLDS
from raamil.members.case import Case
from raamil.members.member import FittedMember, Member
from raamil.stats.learning_curve import subsample


def fit_folds(
    member: type[FittedMember],
    cases: Sequence[Case],
    truth: np.ndarray,
    folds: np.ndarray,
    classes: int,
    share: float = 1,
) -> tuple[list[FittedMember], np.ndarray]:
    """Each fold's member, which is handed a ``share`` of that fold's training patients; and their ``out_of_fold``."""
    training = [subsample(truth, folds != fold, share) for fold in range(FOLDS)]
    fitted = [member.fit(list(compress(cases, own)), truth[own], classes) for own in training]
    return fitted, out_of_fold(fitted, cases, folds)


def in_patients_order(by_fold: Sequence[np.ndarray], folds: np.ndarray) -> np.ndarray:
    """Each fold's rows, put back where its patients stand in ``folds``."""
    return np.vstack(by_fold)[np.argsort(np.argsort(folds, kind="stable"))]


def out_of_fold(by_fold: Sequence[Member], cases: Sequence[Case], folds: np.ndarray) -> np.ndarray:
    """(patients, classes): each patient's probabilities from the one fold that did not train on them."""
    return np.array([by_fold[fold].opinion(case).probabilities for case, fold in zip(cases, folds, strict=True)])
