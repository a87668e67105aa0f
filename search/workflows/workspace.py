"""The Python API. Keywords are the commands' flags, with underscores.

Each method imports its workflow when it is called: torch and MLflow take seconds, and neither ``--help`` nor
the refusal of a second driver should wait for them.
"""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from search.stores.locations import Location, storage_url, study_name
from search.stores.locks import database_lock, study_lock
from search.study import options as declared
from search.workflows.results import (
    Audit,
    Comparison,
    CrossValidation,
    Evaluation,
    IncompletePrediction,
    machine_errors,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from search.reporting.study_results import LookResult, StudyResults
    from search.study.stored import StoredStudy

AnyPath = str | PathLike[str]
Folders = AnyPath | Sequence[AnyPath]


class Workspace:
    """A folder of studies: the one with ``mlflow.db``, which the first study creates.

    ``tracking_uri`` names another MLflow store, such as a team's server. With no ``folder``, the workspace is
    the one that a command would use: the current folder, and ``MLFLOW_TRACKING_URI`` if that is set.
    """

    def __init__(self, folder: AnyPath | None = None, *, tracking_uri: str | None = None) -> None:
        if folder is None:
            self._location = Location.of_this_process(tracking_uri)
        else:
            self._location = Location.of(Path(folder), tracking_uri)

    def __repr__(self) -> str:
        return f"Workspace({str(self.folder)!r})"

    @property
    def folder(self) -> Path:
        return self._location.folder

    @machine_errors()
    def run(self, data: Folders | None = None, **options: Any) -> "Study":
        """Search, register the best trial's ensemble, and evaluate it once. The same call again resumes."""
        checked = declared.RunOptions.from_keywords({"data": data, **options})
        name = study_name(checked.study, checked.cohort_name)
        with study_lock(self._location, name), database_lock(storage_url(checked.storage), name):
            from search.workflows.run_study import run_study

            return Study(self, name, run_study(self._location, name, checked))

    @machine_errors()
    def crossval(self, data: Folders | None = None, **options: Any) -> CrossValidation:
        """Test every patient, by nested cross-validation. It registers no model. The same call again resumes."""
        checked = declared.CrossvalOptions.from_keywords({"data": data, **options})
        name = study_name(checked.study, f"{checked.cohort_name or 'demo'}-crossval")
        with study_lock(self._location, name), database_lock(storage_url(checked.storage), name):
            from search.workflows.cross_validate import cross_validate
            from search.workflows.frames import cross_validation_of

            return cross_validation_of(cross_validate(self._location, name, checked), checked.out)

    @machine_errors()
    def check(self, data: Folders | None = None, **options: Any) -> Audit:
        """Audit a cohort. Its problems are in the result, and are not raised."""
        checked = declared.CheckOptions.from_keywords({"data": data, **options})
        from search.workflows.check_cohort import check_cohort

        return check_cohort(self._location, checked)

    @machine_errors()
    def predict(self, model: AnyPath, data: Folders | None = None, **options: Any) -> "DataFrame":
        """A row for each patient, from a model's URI or an exported folder. May raise ``IncompletePrediction``."""
        checked = declared.PredictOptions.from_keywords({"model": model, "data": data, **options})
        from search.workflows.frames import predictions_frame
        from search.workflows.predict_patients import predict_patients

        table, errors = predict_patients(self._location, checked)
        if errors:
            raise IncompletePrediction(errors, predictions_frame(table))
        return predictions_frame(table)

    @machine_errors()
    def study(self, name: str) -> "Study":
        study = Study(self, name)
        study._stored()  # A wrong name is refused here, and not at its first use.
        return study

    @machine_errors()
    def studies(self) -> "DataFrame":
        """A row for each study: its state, trials, champion, looks, date, cohort, preset, result and report."""
        from search.workflows.list_studies import studies_table

        return studies_table(self._location)

    @machine_errors()
    def compare(self, *studies: "str | Study | CrossValidation") -> Comparison:
        """Compare studies on their common development patients. It takes no look."""
        names = tuple(each.name if isinstance(each, Study | CrossValidation) else each for each in studies)
        checked = declared.CompareOptions(studies=names)
        from search.workflows.compare_studies import compare_studies

        return compare_studies(self._location, checked.studies)


class Study:
    """A study in a workspace, from ``Workspace.run`` or ``Workspace.study``."""

    def __init__(self, workspace: Workspace, name: str, results: "StudyResults | None" = None) -> None:
        self.workspace = workspace
        self.name = name
        self._results = results
        self._look: LookResult | None = None

    def __repr__(self) -> str:
        return f"{self.workspace!r}.study({self.name!r})"

    @property
    @machine_errors()
    def trials(self) -> "DataFrame":
        """A row for each trial: its state, its searched settings, and if it is complete, ``cv_weighted_f1``."""
        from search.workflows.frames import trials_table

        return trials_table(self._stored())

    @property
    @machine_errors()
    def version(self) -> int:
        """The champion's model version."""
        from search.models.registry import require_champion

        return require_champion(self._stored()).version

    @property
    @machine_errors()
    def summary(self) -> str:
        """What ``raamil run`` prints at its end; or after ``evaluate``, what that command prints."""
        from search.reporting.rendering import terminal_summary
        from search.reporting.study_results import gather

        study = self._stored()
        if self._results is None or self._results.study.run.info.end_time != study.run.info.end_time:
            self._results = gather(study)  # Another call has worked on the study since.
            self._look = None
        return terminal_summary(self._results, self._look)

    @machine_errors()
    def predict(self, data: Folders | None = None, **options: Any) -> "DataFrame":
        """``Workspace.predict`` with this study's champion."""
        from search.models.registry import model_uri

        return self.workspace.predict(model_uri(self.name, self.version), data, **options)

    @machine_errors()
    def evaluate(self, data: Folders | None = None, **options: Any) -> Evaluation:
        """Score the champion on the hold-out, or on the external cohort in ``data``, as one numbered look.

        With ``relabel``, a look's stored predictions are scored against corrected labels, and none is taken.
        """
        checked = declared.EvaluateOptions.from_keywords({"data": data, **options, "study": self.name})
        from search.workflows.evaluate_study import evaluate_study
        from search.workflows.frames import evaluation_of

        self._results, self._look = evaluate_study(self.workspace._location, checked)
        return evaluation_of(self._look)

    @machine_errors()
    def export(self, out: AnyPath, **options: Any) -> Path:
        """Copy the champion to a new or empty folder, which serves without the tracking store."""
        checked = declared.ExportOptions.from_keywords({"out": out, **options, "study": self.name})
        from search.workflows.write_outputs import export_model

        return export_model(self._stored(), checked.out)

    @machine_errors()
    def report(self, out: AnyPath | None = None, **options: Any) -> Path:
        """Write the report as one HTML file, by default in the workspace's folder."""
        checked = declared.ReportOptions.from_keywords({"out": out, **options, "study": self.name})
        from search.workflows.write_outputs import write_report

        return write_report(self._stored(), checked.out, checked.bundle)

    def _stored(self) -> "StoredStudy":
        from search.study.stored import open_study

        return open_study(self.workspace._location, self.name)
