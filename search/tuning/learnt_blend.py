"""A trial's whole model on the development patients, where the study learns its blend."""

import numpy as np

from raamil.members import SEARCHED
from raamil.members.blend import Blend
from raamil.selection.blending import cross_fitted
from raamil.selection.optimism import Validation
from raamil.training.fitting import in_patients_order
from search.study.stored import StoredStudy
from search.tuning.baseline_runs import stored_baseline
from search.tuning.baselines import partners_of
from search.tuning.trials import Trial


def learnt_partners(study: StoredStudy) -> dict[str, list[Validation]]:
    """There are none where the blend is fixed, since a trial's own predictions then hold its partners'."""
    partners = partners_of(study.plan) if study.plan.learnt else []
    return {partner.name: stored_baseline(study, partner).validations for partner in partners}


def model_out_of_fold(study: StoredStudy, trial: Trial, without: str = "") -> tuple[np.ndarray, Blend]:
    """Each patient's prediction, by members and weights from the other folds; and the blend that all folds give."""
    plan = study.plan
    if not plan.learnt:
        return trial.out_of_fold(plan), Blend.of_shares(trial.settings)
    truth = plan.outcome.truth(plan.development)
    by_member = {SEARCHED: trial.validations()} | learnt_partners(study)
    by_member.pop(without, None)
    kept = []
    teachers = {}
    for name, folds in by_member.items():
        kept.append(in_patients_order([fold.kept for fold in folds], plan.folds))
        teachers[name] = in_patients_order([fold.impartial for fold in folds], plan.folds)
    outputs = cross_fitted(plan.outcome, kept, truth, plan.folds, list(teachers.values()))
    return outputs, Blend.learnt(plan.outcome, teachers, truth)
