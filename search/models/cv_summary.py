"""The cross-validated result that goes with a model version: raw, and corrected for what was chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from mlflow.entities import Run

from raamil import formats
from raamil.cohort.patients import FOLDS
from raamil.nn.settings import MODELS
from raamil.stats.intervals import Estimate
from raamil.stats.optimism import Validation, corrected_weighted_f1, gain_over_first
from search.study.stored import StoredStudy
from search.tuning.baseline_runs import Trained
from search.tuning.baselines import scout_optimism
from search.tuning.trials import Trial

ONE_FOLDS_MODEL = "The corrected figure is that of one fold's model, and the ensemble of five usually does better."
"""It stands wherever that figure is shown."""
MODEL_NAMES = {
    "raa": "RAA-MIL",
    "vanilla": "Vanilla MIL",
    "paper": "The paper's recipe",
    "linear": "Linear member alone",
    "logistic": "Logistic regression",
    "majority": "Majority class",
}
FIGURE_NAMES = {
    "accuracy": "Accuracy",
    "weighted_f1": "Weighted F1",
    "roc_auc": "Weighted ROC-AUC",
    "pr_auc": "Weighted PR-AUC",
}


@dataclass(frozen=True)
class CrossValidated:
    model: str
    accuracy: float
    accuracy_std: float
    weighted_f1: float
    weighted_f1_std: float
    corrected: Estimate


@dataclass(frozen=True)
class Summary:
    trial: int
    complete_trials: int
    rows: Sequence[CrossValidated]
    """The winner's, and then the baselines'."""
    blended: bool = False
    """Whether the winner has a linear member."""
    first_trial: int = 0
    """The first complete one."""
    gain: Estimate | None = None
    """The corrected figure, minus that of the first trial alone. A version of raamil 0.1 has none."""

    @property
    def names(self) -> dict[str, str]:
        """What to call each row's model."""
        blends = {name: f"{MODEL_NAMES[name]} + linear" for name in MODELS if self.blended}
        return {row.model: (MODEL_NAMES | blends)[row.model] for row in self.rows}

    @property
    def name(self) -> str:
        return self.names[self.rows[0].model]

    @property
    def baselines(self) -> list[str]:
        return [row.model for row in self.rows[1:]]

    def to_json(self) -> str:
        return formats.dumps("summary", asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Summary":
        stored = formats.loads("summary", text, "The model version's summary")
        stored["rows"] = [CrossValidated(**row | {"corrected": Estimate(**row["corrected"])}) for row in stored["rows"]]
        stored["gain"] = stored["gain"] and Estimate(**stored["gain"])
        return cls(**stored)


def summarise(study: StoredStudy, trials: Sequence[Trial], baselines: Mapping[str, Trained]) -> Summary:
    """``trials`` are the complete ones, best first."""

    def row(model: str, run: Run, candidates: Sequence[Sequence[Validation]]) -> CrossValidated:
        metrics = study.tracker.client.get_run(run.info.run_id).data.metrics
        figures = {
            name: metrics[f"cv_{name}"] for name in ("accuracy", "accuracy_std", "weighted_f1", "weighted_f1_std")
        }
        optimism = scout_optimism(study.plan, model)
        return CrossValidated(model, **figures, corrected=corrected_weighted_f1(candidates, optimism))

    winner, searched = trials[0], validations(trials)
    rows = [row(winner.settings.model, winner.run, searched)]
    rows += [row(name, run, [folds]) for name, (run, folds) in baselines.items()]
    blended, first = winner.settings.linear_weight > 0, min(trial.number for trial in trials)
    return Summary(winner.number, len(trials), rows, blended, first, gain_over_first(searched))


def validations(trials: Sequence[Trial]) -> list[list[Validation]]:
    """In the order of their numbers: in order of rank, a tie would go to the trial that is best on everyone."""
    in_order = sorted(trials, key=lambda trial: trial.number)
    return [[trial.folds[fold].validation() for fold in range(FOLDS)] for trial in in_order]


def interval(estimate: Estimate, sign: str = "") -> str:
    if not estimate.defined:
        return "undefined"
    return f"{estimate.value:{sign}z.3f} (95% interval {estimate.low:{sign}z.3f} to {estimate.high:{sign}z.3f})"
