"""A trial's whole model on the development patients, where the study learns its blend."""

from dataclasses import replace

import numpy as np

from raamil.members import SEARCHED
from raamil.members.blend import Blend
from raamil.stats.blending import cross_fitted
from raamil.stats.optimism import Validation
from raamil.tables.predictions import PredictionTable
from raamil.training.fitting import in_patients_order
from search.study.stored import StoredStudy
from search.tuning.baseline_runs import stored_validations
from search.tuning.baselines import partners_of
from search.tuning.trials import Trial, out_of_fold


def learnt_partners(study: StoredStudy) -> dict[str, list[Validation]]:
    """There are none where the blend is fixed, since a trial's own predictions then hold its partners'."""
    partners = partners_of(study.plan) if study.plan.learnt else []
    return {partner.name: stored_validations(study, partner) for partner in partners}


def model_out_of_fold(study: StoredStudy, trial: Trial, without: str = "") -> tuple[PredictionTable, Blend]:
    """Each patient's prediction, by members and weights from the other folds; and the blend that all folds give."""
    table = out_of_fold(study.plan, trial)
    if not study.plan.learnt:
        return table, Blend.of_shares(trial.settings, study.plan.members)
    folds = np.array(table.extras["fold"])
    by_member = {SEARCHED: trial.validations()} | learnt_partners(study)
    by_member.pop(without, None)
    kept = [in_patients_order([fold.kept for fold in own], folds) for own in by_member.values()]
    teachers = {name: in_patients_order([fold.impartial for fold in own], folds) for name, own in by_member.items()}
    probabilities = cross_fitted(kept, table.truth, folds, list(teachers.values()))
    return replace(table, probabilities=probabilities), Blend.learnt(teachers, table.truth)
