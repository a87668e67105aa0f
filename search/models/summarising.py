"""Computing a model version's cross-validated result from its study's trials and baselines."""

from collections.abc import Sequence

from mlflow.entities import Run

from raamil.cohort.patients import FOLDS
from raamil.members.blend import Blend
from raamil.stats.optimism import Trials, Validation, corrected_weighted_f1, gain_over_first
from search.models.cv_summary import CrossValidated, Summary
from search.study.stored import StoredStudy
from search.tuning.baseline_runs import Trained
from search.tuning.baselines import scout_optimism
from search.tuning.trials import Trial

_FIGURES = ("accuracy", "accuracy_std", "weighted_f1", "weighted_f1_std")


def summarise(study: StoredStudy, trials: Sequence[Trial], blend: Blend, baselines: Sequence[Trained]) -> Summary:
    """``trials`` are the complete ones, best first, and ``blend`` is the winner's."""

    def row(model: str, run: Run, own: Blend, candidates: Trials) -> CrossValidated:
        metrics = study.tracker.client.get_run(run.info.run_id).data.metrics
        corrected = corrected_weighted_f1(candidates, scout_optimism(study.plan, own))
        return CrossValidated(model, **{name: metrics[f"cv_{name}"] for name in _FIGURES}, corrected=corrected)

    winner, searched = trials[0], validations(trials)
    rows = [row(winner.settings.model, winner.run, blend, searched)]
    rows += [row(each.baseline.name, each.run, each.baseline.blend, [each.validations]) for each in baselines]
    first = min(trial.number for trial in trials)
    return Summary(winner.number, len(trials), rows, blend.partners, first, gain_over_first(searched))


def validations(trials: Sequence[Trial]) -> list[list[Validation]]:
    """In the order of their numbers: in order of rank, a tie would go to the trial that is best on everyone."""
    in_order = sorted(trials, key=lambda trial: trial.number)
    return [[trial.folds[fold].validation() for fold in range(FOLDS)] for trial in in_order]
