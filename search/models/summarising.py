"""Computing a model version's cross-validated result from its study's trials and baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlflow.entities import Run

from raamil.cohort.patients import FOLDS
from raamil.ensemble import Ensemble
from raamil.members import SEARCHED, members
from raamil.members.blend import Blend
from raamil.stats.optimism import Trials, Validation, corrected_weighted_f1, gain_over_first
from raamil.stats.pointing import UNAIDED, PointingTables, aims_of, pointing_of
from raamil.tables.predictions import PredictionTable
from search.models.cv_summary import CrossValidated, Summary
from search.study.stored import StoredStudy
from search.tuning.baseline_runs import Trained
from search.tuning.baselines import scout_optimism
from search.tuning.fold_runs import WEIGHTS, fold_figures
from search.tuning.jobs import Jobs
from search.tuning.learnt_blend import learnt_partners, model_out_of_fold
from search.tuning.trials import Trial

_FIGURES = ("accuracy", "accuracy_std", "weighted_f1", "weighted_f1_std")


@dataclass(frozen=True)
class Winner:
    """The best trial, as a whole model."""

    trial: Trial
    checkpoints: Sequence[bytes]
    blend: Blend
    out_of_fold: PredictionTable
    pointing: PointingTables

    @classmethod
    def of(cls, study: StoredStudy, trial: Trial, jobs: Jobs) -> "Winner":
        """Given marks, its regions come from the member that points at them best.

        Marks on a model's own suggestions would favour the member that made those, so they choose the one they teach.
        """
        table, blend = model_out_of_fold(study, trial)
        checkpoints = [trial.folds[fold].read(WEIGHTS) for fold in range(FOLDS)]
        model = Ensemble(jobs.tokeniser, trial.settings, study.plan.classes, checkpoints, blend=blend)
        marked = [(case, fold) for case, fold in zip(jobs.cases, jobs.folds.tolist(), strict=True) if case.marks]
        pointing = pointing_of(aims_of(model.judge(case, fold).evidence, case.marks) for case, fold in marked)
        leads = {name: own.lead for name, own in pointing.get(UNAIDED, {}).items()}
        leads = leads or {name: 1.0 for name in blend.weights if pointing and members()[name].learns_from_marks}
        if leads:
            blend = replace(blend, regions_from=max(leads, key=lambda name: (leads[name], name == blend.regions_from)))
        return cls(trial, checkpoints, blend, table, pointing)


def summarise(study: StoredStudy, winner: Winner, trials: Sequence[Trial], baselines: Sequence[Trained]) -> Summary:
    """``trials`` are the complete ones."""
    plan, blend = study.plan, winner.blend

    def row(model: str, run: Run, own: Blend, candidates: Trials) -> CrossValidated:
        metrics = study.tracker.client.get_run(run.info.run_id).data.metrics
        corrected = corrected_weighted_f1(candidates, scout_optimism(plan, own))
        return CrossValidated(model, **{name: metrics[f"cv_{name}"] for name in _FIGURES}, corrected=corrected)

    searched, partners = validations(trials), list(learnt_partners(study).values())
    corrected = corrected_weighted_f1(searched, scout_optimism(plan, blend), partners)
    rows = [CrossValidated(winner.trial.settings.model, **fold_figures(winner.out_of_fold), corrected=corrected)]
    if plan.learns_blend:
        rows.append(row(SEARCHED, winner.trial.run, Blend.alone(SEARCHED), searched))
    rows += [row(each.baseline.name, each.run, each.baseline.blend, [each.validations]) for each in baselines]
    shares = {name: weight / sum(blend.weights.values()) for name, weight in blend.weights.items()}
    return Summary(
        trial=winner.trial.number,
        complete_trials=len(trials),
        rows=rows,
        partners=blend.partners,
        first_trial=min(trial.number for trial in trials),
        gain=gain_over_first(searched, partners),
        weights=shares if plan.learns_blend else {},
        pointing=winner.pointing,
        regions_from=blend.regions_from,
    )


def validations(trials: Sequence[Trial]) -> list[list[Validation]]:
    """In the order of their numbers: in order of rank, a tie would go to the trial that is best on everyone."""
    in_order = sorted(trials, key=lambda trial: trial.number)
    return [[trial.folds[fold].validation() for fold in range(FOLDS)] for trial in in_order]
