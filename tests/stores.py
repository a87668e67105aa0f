"""Reading a working folder's stores through MLflow's and Optuna's own interfaces, as a user's script would."""

import hashlib
import tarfile
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse

import optuna
from mlflow import MlflowClient
from mlflow.entities import ViewType

from tests.cohorts import read_table


class Store:
    def __init__(self, folder, study="cohort", uri=None):
        self.folder, self.study = Path(folder), study
        uri = uri or f"sqlite:///{self.folder}/mlflow.db"
        self.client = MlflowClient(uri, uri)

    def runs(self, level=None, view=ViewType.ACTIVE_ONLY):
        experiment = self.client.get_experiment_by_name(self.study).experiment_id
        where = f"tags.level = '{level}'" if level else ""
        return self.client.search_runs([experiment], where, view, order_by=["attributes.start_time"])

    def path(self, run, name):
        return Path(unquote(urlparse(run.info.artifact_uri).path)) / name

    def table(self, run, name):
        return read_table(self.path(run, name))

    def splits(self):
        return {row["patient_id"]: row for row in self.table(self.runs("study")[0], "splits.csv")}

    def versions(self):
        return self.client.search_model_versions(f"name = 'raamil-{self.study}'")

    def champion(self):
        return self.client.get_model_version_by_alias(f"raamil-{self.study}", "champion")

    def folds_of(self, run_id):
        found = [run for run in self.runs("fold") if run.data.tags["mlflow.parentRunId"] == run_id]
        return sorted(found, key=lambda run: run.data.params["fold"])

    def optuna_trials(self):
        return optuna.load_study(study_name=self.study, storage=f"sqlite:///{self.folder}/optuna.db").trials

    def looks(self):
        return [run.data.tags["look"] for run in self.runs("holdout", ViewType.ALL)]

    def fold_results(self):
        """Each trial's folds down to the last bit of their weights."""
        return {
            (run.data.params["trial"], run.data.params["fold"]): (
                run.data.params,
                run.data.metrics["best_weighted_f1"],
                run.data.tags["sha256.model.safetensors"],
            )
            for run in self.runs("fold")
            if "trial" in run.data.params and run.info.status == "FINISHED"
        }

    def result(self):
        """All that two runs of one study should agree on."""
        return {
            "trials": [(trial.params, trial.state, trial.value) for trial in self.optuna_trials()],
            "folds": self.fold_results(),
            "study": self.runs("study")[0].data.metrics,
            "holdout": self.table(self.runs("holdout")[0], "predictions.csv"),
        }

    def assert_finished(self, trials):
        """The promises that hold for a study however often it was interrupted."""
        assert [trial.state.is_finished() for trial in self.optuna_trials()] == [True] * trials
        assert sorted(int(run.data.params["trial"]) for run in self.runs("trial")) == list(range(trials))
        assert {run.info.status for run in self.runs()} == {"FINISHED"}
        assert "RUNNING" not in {run.info.status for run in self.runs(view=ViewType.ALL)}
        finished = [run for run in self.runs("fold", ViewType.ALL) if run.info.status == "FINISHED"]
        assert set(Counter((r.data.tags["mlflow.parentRunId"], r.data.params["fold"]) for r in finished).values()) == {
            1
        }
        assert (len(self.runs("study")), len(self.versions()), self.looks()) == (1, 1, ["1"])
        assert self.path(self.runs("study")[0], "report.html").read_text().rstrip().endswith("</html>")


def unpack(name, folder):
    """A working folder as an earlier release left it."""
    with tarfile.open(Path(__file__).parent / "stored" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Store(folder)


def contents(folder):
    """Every stored file's hash, to show that a command changed nothing."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and ".raamil" not in path.parts]
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
