"""Folds as MLflow runs. A fold is done when its run is FINISHED, which is written last."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from mlflow.entities import Run

from raamil.outcomes.outcome import Outcome
from raamil.outcomes.table import PredictionTable
from raamil.selection.optimism import Validation
from raamil.training.jobs import FoldJob, FoldResult
from search.figures.result_figures import fold_plots
from search.stores.tracking import PARENT, DamagedArtifact, checksum
from search.study.plan import Plan
from search.study.stored import StoredStudy

WEIGHTS, EPOCHS, PREDICTIONS = "model.safetensors", "epoch_predictions.csv", "predictions.csv"


@dataclass(frozen=True)
class FoldRun:
    study: StoredStudy
    run: Run

    @property
    def fold(self) -> int:
        return int(self.run.data.params["fold"])

    @property
    def score(self) -> float:
        """The study's objective, at the epoch that was kept."""
        return self.run.data.metrics[f"best_{self.study.plan.maximises.key}"]

    @property
    def best_epoch(self) -> int:
        return int(self.run.data.metrics["best_epoch"])

    def history(self, metric: str) -> list[float]:
        logged = self.study.tracker.client.get_metric_history(self.run.info.run_id, metric)
        return [value for _, value in sorted({point.step: point.value for point in logged}.items())]

    def read(self, name: str) -> bytes:
        """The artifact as it was written, or ``DamagedArtifact``."""
        return self.study.tracker.get(self.run, name, self.run.data.tags[f"sha256.{name}"])

    def weights(self) -> bytes:
        return self.read(WEIGHTS)

    def validation(self) -> Validation:
        outcome = self.study.plan.outcome
        truth = outcome.truth(self.study.plan.validation(self.fold))
        table = PredictionTable.from_csv(outcome, self.read(EPOCHS))
        losses = np.array(table.extras["loss"], float).reshape(-1, len(truth))
        metric = None if self.run.data.params.get("epoch_rule") == "loss" else outcome.main_metric
        return Validation(truth, table.outputs.reshape(-1, len(truth), outcome.width), losses, metric)

    def kept_outputs(self) -> np.ndarray:
        return self.validation().outputs[self.best_epoch]

    def intact(self, *names: str) -> bool:
        try:
            for name in names:
                self.read(name)
        except DamagedArtifact:
            return False
        return True

    def keep_if_intact(self) -> bool:
        """Discard the run if its files are damaged, and say whether it was kept."""
        if not (kept := self.intact(WEIGHTS, EPOCHS)):
            self.study.tracker.undelete(self.run)
            self.study.tracker.discard(self.study.tracker.client.get_run(self.run.info.run_id))
        return kept

    def restore(self, result: FoldResult) -> bool:
        """Write the artifacts again from a repeat of the training, if it gave the very same bytes."""
        files = _files(self.study.plan, self.fold, result)
        same = all(checksum(content) == self.run.data.tags[f"sha256.{name}"] for name, content in files.items())
        if same:
            self.study.tracker.put(self.run, files)
        return same


def finished_folds(study: StoredStudy, parent: Run | None = None) -> dict[str, dict[int, FoldRun]]:
    """By their parent's run id, and then by fold."""
    found: dict[str, dict[int, FoldRun]] = defaultdict(dict)
    for run in study.runs("fold", parent):
        if run.info.status == "FINISHED":
            fold = FoldRun(study, run)
            found[run.data.tags[PARENT]][fold.fold] = fold
    return found


def discard_unfinished_folds(study: StoredStudy) -> None:
    for run in study.runs("fold"):
        if run.info.status != "FINISHED":
            study.tracker.discard(run)


def log_fold(
    study: StoredStudy, parent: Run, job: FoldJob, result: FoldResult, params: Mapping[str, object]
) -> FoldRun:
    tracker, files = study.tracker, _files(study.plan, job.fold, result)
    tags = {PARENT: parent.info.run_id, **{f"sha256.{name}": checksum(content) for name, content in files.items()}}
    run = study.start("fold", f"{parent.info.run_name} fold {job.fold}", tags, result.started)
    tracker.put(run, files)
    truth = study.plan.outcome.truth(study.plan.validation(job.fold))
    kept = result.outputs[result.best_epoch]
    figures = {f"best_{each.key}": each.of(truth, kept) for each in study.plan.outcome.objectives}
    metrics = {name: value for name, value in figures.items() if not np.isnan(value)}
    metrics["best_epoch"] = result.best_epoch
    history = [epoch.metrics for epoch in result.history]
    tracker.log(run, params={"fold": job.fold, **params}, metrics=metrics, history=history)
    tracker.finish(run, finished=result.finished)
    return FoldRun(study, tracker.client.get_run(run.info.run_id))


def log_cross_validation(study: StoredStudy, run: Run, by_fold: Sequence[np.ndarray]) -> None:
    """Give a trial's or a baseline's run its figures, from each fold's validation outputs."""
    plan = study.plan
    patients = [patient for fold in range(len(by_fold)) for patient in plan.validation(fold)]
    folds = np.array([patient.fold for patient in patients])
    truth = plan.outcome.truth(patients)
    outputs = np.vstack(by_fold)
    table = plan.outcome.table(patients, outputs, {"fold": folds.tolist()}).to_csv()
    study.tracker.put(run, {PREDICTIONS: table, **fold_plots(plan.outcome, truth, outputs, plan.synthetic)})
    figures = fold_figures(plan.outcome, truth, outputs, folds)
    study.tracker.log(run, metrics={f"cv_{name}": value for name, value in figures.items()})


def fold_figures(outcome: Outcome, truth: np.ndarray, outputs: np.ndarray, folds: np.ndarray) -> dict[str, float]:
    """Each metric's mean and standard deviation, over the folds in which it is defined."""
    figures = {}
    for metric in (*outcome.objectives, *outcome.other_metrics):
        values = [metric.of(truth[folds == fold], outputs[folds == fold]) for fold in np.unique(folds)]
        if not np.isnan(values).all():
            figures[metric.key] = float(np.nanmean(values))
            figures[f"{metric.key}_std"] = float(np.nanstd(values))
    return figures


def _files(plan: Plan, fold: int, result: FoldResult) -> dict[str, bytes]:
    patients = plan.validation(fold)
    epochs = len(result.history)
    extras = {"epoch": np.repeat(range(epochs), len(patients)).tolist(), "loss": result.losses.ravel().tolist()}
    return {
        WEIGHTS: result.weights,
        EPOCHS: plan.outcome.table(patients * epochs, np.vstack(list(result.outputs)), extras).to_csv(),
        PREDICTIONS: plan.outcome.table(patients, result.outputs[result.best_epoch]).to_csv(),
    }
