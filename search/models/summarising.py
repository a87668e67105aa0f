"""Computing a model version's cross-validated result from its study's trials and baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from mlflow.entities import Run

from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.images.evidence import is_flat
from raamil.members import CLINICAL, SEARCHED, members
from raamil.members.blend import Blend
from raamil.members.member import FittedMember
from raamil.nn.settings import OWN
from raamil.selection.learning_curve import SHARES, LearningCurve, subsample
from raamil.selection.optimism import Search, TrialCurve, corrected_figures
from raamil.stats.intervals import Estimate
from raamil.stats.pointing import PointingTables, aims_of, pointing_of
from raamil.training.fitting import fit_folds, in_patients_order
from search.models.cv_summary import IMAGES, CrossValidated, Figure, Summary
from search.study.stored import StoredStudy
from search.tuning.baseline_runs import Trained
from search.tuning.baselines import scout_optimism
from search.tuning.fold_runs import fold_figures
from search.tuning.jobs import Jobs
from search.tuning.learnt_blend import learnt_partners, model_out_of_fold
from search.tuning.trials import Trial


@dataclass(frozen=True)
class Winner:
    """The best trial, as a whole model."""

    trial: Trial
    checkpoints: Sequence[bytes]
    blend: Blend
    out_of_fold: np.ndarray
    pointing: PointingTables

    @classmethod
    def of(cls, study: StoredStudy, trial: Trial, jobs: Jobs) -> "Winner":
        outputs, blend = model_out_of_fold(study, trial)
        checkpoints = [trial.folds[fold].weights() for fold in range(FOLDS)]
        model = Ensemble(jobs.tokeniser, trial.settings, study.plan.outcome, checkpoints, blend=blend)
        marked = [(case, fold) for case, fold in zip(jobs.cases, jobs.folds.tolist(), strict=True) if case.marks]
        pointing = pointing_of(aims_of(model.judge(case, fold).evidence, case.marks) for case, fold in marked)
        speaking = _with_evidence(model, jobs) if trial.settings.model == OWN else list(blend.weights)
        return cls(trial, checkpoints, blend.shown_by(speaking, pointing), outputs, pointing)


def _with_evidence(model: Ensemble, jobs: Jobs) -> list[str]:
    """Whether a user's module gives any can be told only by asking it, here about one patient of each fold."""
    firsts = np.unique(jobs.folds, return_index=True)[1]
    evidence = [model.judge(jobs.cases[first], fold).evidence for fold, first in enumerate(firsts)]
    return [name for name in evidence[0] if not all(is_flat(each[name]) for each in evidence)]


def summarise(
    study: StoredStudy, winner: Winner, trials: Sequence[Trial], baselines: Sequence[Trained], jobs: Jobs
) -> Summary:
    """``trials`` are the complete ones."""
    plan = study.plan
    outcome = plan.outcome
    blend = winner.blend

    def row(model: str, raw: Mapping[str, float], its_blend: Blend, search: Search) -> CrossValidated:
        corrected = corrected_figures(replace(search, scout_optimism=scout_optimism(plan, its_blend)))
        figures = {}
        for key in [metric.key for metric in (*outcome.objectives, *outcome.other_metrics)]:
            figures[key] = Figure(raw.get(key, np.nan), raw.get(f"{key}_std", np.nan), corrected.get(key, Estimate()))
        return CrossValidated(model, figures)

    def scored(outputs: np.ndarray) -> dict[str, float]:
        return fold_figures(outcome, jobs.truth, outputs, jobs.folds)

    def logged(run: Run) -> dict[str, float]:
        metrics = study.tracker.client.get_run(run.info.run_id).data.metrics
        return {name.removeprefix("cv_"): value for name, value in metrics.items()}

    images_blend = None
    whole = search_of(study, trials)
    rows = [row(winner.trial.settings.network_name, scored(winner.out_of_fold), blend, whole)]
    if CLINICAL in plan.learnt:
        outputs, images_blend = model_out_of_fold(study, winner.trial, without=CLINICAL)
        others = [folds for name, folds in zip(plan.learnt, whole.partners, strict=True) if name != CLINICAL]
        rows.append(row(IMAGES, scored(outputs), images_blend, replace(whole, partners=others)))
    if set(plan.learnt) - {CLINICAL}:
        rows.append(row(SEARCHED, logged(winner.trial.run), Blend.alone(SEARCHED), replace(whole, partners=())))
    for trained in baselines:
        alone = Search(outcome, outcome.main_metric, [trained.validations])
        rows.append(row(trained.baseline.name, logged(trained.run), trained.baseline.blend, alone))
    shares = {name: weight / sum(blend.weights.values()) for name, weight in blend.weights.items()}
    numbers = [trial.number for trial in trials]
    by_trials = TrialCurve.of(whole, numbers, total=max(len(study.runs("trial")), max(numbers) + 1))
    return Summary(
        trial=winner.trial.number,
        complete_trials=len(trials),
        rows=rows,
        partners=blend.partners,
        first_trial=min(numbers),
        gain=by_trials.gains[0],
        weights=shares if plan.learnt else {},
        pointing=winner.pointing,
        regions_from=blend.regions_from,
        objective=plan.maximises.key,
        images_blend=asdict(images_blend) if images_blend else None,
        curve=_learning_curve(jobs, rows, baselines),
        by_trials=by_trials,
    )


def _learning_curve(jobs: Jobs, rows: Sequence[CrossValidated], baselines: Sequence[Trained]) -> LearningCurve | None:
    """Of the best of the members that read the images and need no gradient steps."""
    plan, truth, folds = jobs.plan, jobs.truth, jobs.folds
    kinds = {name: kind for name, kind in members().items() if issubclass(kind, FittedMember) and name != CLINICAL}
    quick = [row for row in rows if row.model in kinds and kinds[row.model].reads_the_patient]
    name = max(quick, key=lambda row: np.nan_to_num(row.figures[plan.maximises.key].corrected.value)).model
    strata = plan.outcome.strata(truth)
    by_size = {}
    for share in SHARES:
        size = round(np.mean([subsample(strata, folds != fold, share).sum() for fold in range(FOLDS)]))
        if share < 1:
            by_size[size] = fit_folds(kinds[name], jobs.cases, truth, folds, plan.outcome, share)[1]
        else:
            trained = next(each for each in baselines if each.baseline.name == name)
            by_size[size] = in_patients_order([fold.kept for fold in trained.validations], folds)
    return LearningCurve.of(name, by_size, truth, strata, folds, plan.maximises) if len(by_size) > 1 else None


def search_of(study: StoredStudy, trials: Sequence[Trial]) -> Search:
    """Its trials are in the order of their numbers: by rank, a tie would go to the one that is best on everyone."""
    plan = study.plan
    folds = [trial.validations() for trial in sorted(trials, key=lambda trial: trial.number)]
    partners = list(learnt_partners(study).values())
    return Search(plan.outcome, plan.maximises, folds, partners, plan.scout_optimism, study.request.until_no_gain)
