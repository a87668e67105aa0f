"""Folds as MLflow runs. A fold is done when its run is FINISHED, which is written last."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from mlflow.entities import Run

from raamil.nn.settings import TrainingSettings
from raamil.stats import scores
from raamil.stats.intervals import confusion_matrix
from raamil.stats.objectives import AUC
from raamil.stats.optimism import Validation
from raamil.tables.predictions import PredictionTable
from raamil.training.jobs import FoldJob, FoldResult
from search.figures.result_figures import confusion_files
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

    def validation(self) -> Validation:
        table = PredictionTable.from_csv(self.read(EPOCHS))
        patients = len(self.study.plan.validation(self.fold))
        probabilities = table.probabilities.reshape(-1, patients, len(table.classes))
        losses = np.array(table.extras["loss"], float).reshape(-1, patients)
        rule = self.run.data.params.get("epoch_rule", TrainingSettings.epoch_rule)
        return Validation(table.truth[:patients], probabilities, losses, rule)

    def kept_probabilities(self) -> np.ndarray:
        return self.validation().probabilities[self.best_epoch]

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


def finished_folds(study: StoredStudy) -> dict[str, dict[int, FoldRun]]:
    """By their parent's run id, and then by fold."""
    found: dict[str, dict[int, FoldRun]] = defaultdict(dict)
    for run in study.runs("fold"):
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
    truth = np.array([study.plan.classes.index(patient.label) for patient in study.plan.validation(job.fold)])
    auc = AUC.of(truth, result.probabilities[result.best_epoch])
    tracker.log(
        run,
        params={"fold": job.fold, **params},
        metrics={
            "best_weighted_f1": result.history[result.best_epoch].val_weighted_f1,
            "best_epoch": result.best_epoch,
            **({} if np.isnan(auc) else {"best_roc_auc": auc}),
        },
        history=map(asdict, result.history),
    )
    tracker.finish(run, finished=result.finished)
    return FoldRun(study, tracker.client.get_run(run.info.run_id))


def log_cross_validation(study: StoredStudy, run: Run, by_fold: Sequence[np.ndarray]) -> None:
    """Give a trial's or a baseline's run its figures, from each fold's validation probabilities."""
    plan = study.plan
    members = [member for fold in range(len(by_fold)) for member in plan.validation(fold)]
    folds = np.array([member.fold for member in members])
    ids, labels = [member.id for member in members], [member.label for member in members]
    table = PredictionTable(plan.classes, ids, labels, np.vstack(by_fold), {"fold": folds.tolist()})
    confusion = confusion_matrix(table.truth, table.probabilities)
    study.tracker.put(run, {PREDICTIONS: table.to_csv(), **confusion_files(confusion, plan.classes, plan.synthetic)})
    study.tracker.log(run, metrics={f"cv_{name}": value for name, value in fold_figures(table).items()})


def fold_figures(table: PredictionTable) -> dict[str, float]:
    """The mean and the standard deviation over the folds."""
    folds, figures = np.array(table.extras["fold"]), dict[str, float]()
    each_fold = (folds == np.unique(folds)[:, None]) * 1.0
    for name, score in (("weighted_f1", scores.weighted_f1), ("accuracy", scores.accuracy)):
        values = score(table.truth, table.probabilities.argmax(axis=1), each_fold)
        figures |= {name: float(values.mean()), f"{name}_std": float(values.std())}
    areas = [AUC.of(table.truth[own > 0], table.probabilities[own > 0]) for own in each_fold]
    if defined := [area for area in areas if not np.isnan(area)]:  # A fold of one class has none.
        figures |= {"roc_auc": float(np.mean(defined)), "roc_auc_std": float(np.std(defined))}
    return figures


def _files(plan: Plan, fold: int, result: FoldResult) -> dict[str, bytes]:
    members = plan.validation(fold)
    ids, labels, epochs = [m.id for m in members], [m.label for m in members], len(result.history)
    extras = {"epoch": np.repeat(range(epochs), len(ids)).tolist(), "loss": result.losses.ravel().tolist()}
    every = PredictionTable(plan.classes, ids * epochs, labels * epochs, np.vstack(list(result.probabilities)), extras)
    kept = PredictionTable(plan.classes, ids, labels, result.probabilities[result.best_epoch])
    return {WEIGHTS: result.weights, EPOCHS: every.to_csv(), PREDICTIONS: kept.to_csv()}
