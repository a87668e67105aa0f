"""Fitting a member that needs no gradient steps, once for each fold."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from raamil.cohort.patients import FOLDS
from raamil.members.case import Case
from raamil.members.member import FittedMember, Member


def fit_folds(
    member: type[FittedMember], cases: Sequence[Case], truth: np.ndarray, folds: np.ndarray, classes: int
) -> tuple[list[FittedMember], np.ndarray]:
    """Each fold's member, which is handed that fold's training patients alone; and their ``out_of_fold``."""
    fitted = [member.fit(list(compress(cases, folds != fold)), truth[folds != fold], classes) for fold in range(FOLDS)]
    return fitted, out_of_fold(fitted, cases, folds)


def out_of_fold(by_fold: Sequence[Member], cases: Sequence[Case], folds: np.ndarray) -> np.ndarray:
    """(patients, classes): each patient's probabilities from the one fold that did not train on them."""
    return np.array([by_fold[fold].opinion(case).probabilities for case, fold in zip(cases, folds, strict=True)])
