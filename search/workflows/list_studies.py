"""A table of a store's studies. It needs no torch, which would double the wait."""

from datetime import date

import pandas as pd

from search.holdout.record import Record
from search.models.registry import find_champion
from search.stores.locations import Location
from search.stores.tracking import Tracker
from search.study.options import cohort_name
from search.study.stored import CROSS_VALIDATION, StoredStudy, all_studies

_STUDY_COLUMNS = {
    "study": "str",
    "state": "str",
    "trials": "Int64",
    "trials_planned": "Int64",
    "champion": "Int64",
    "cv_weighted_f1": "float64",
    "corrected_cv_weighted_f1": "float64",
    "looks": "int64",
    "date": "str",
    "cohort": "str",
    "preset": "str",
    "holdout_weighted_f1": "float64",
    "report": "str",
    "metric": "str",
    "corrected_cv": "float64",
    "test": "float64",
}
_STATES = {"RUNNING": "running or killed", "KILLED": "interrupted", "FAILED": "failed"}


def studies_table(location: Location) -> pd.DataFrame:
    rows: list[dict[str, object]] = []
    if location.has_store:
        tracker = Tracker(location)
        record = Record.read(tracker)
        rows += [_study_row(study, record) for study in all_studies(tracker)]
        for look in (look for look in record.looks if look.level == CROSS_VALIDATION):
            state = "cross-validated" if look.figures else "cross-validation, unfinished"
            rows.append({"study": look.study, "state": state, "looks": 1, "date": look.date})
    return pd.DataFrame(rows, columns=list(_STUDY_COLUMNS)).astype(_STUDY_COLUMNS)


def _study_row(study: StoredStudy, record: Record) -> dict[str, object]:
    looks = [look for look in record.looks if look.study_id == study.plan.id]
    searched_out = study.trials_judged >= study.request.trials
    metric = study.plan.outcome.main_metric
    row: dict[str, object] = {
        "metric": metric.name,
        "study": study.plan.name,
        "state": _STATES.get(study.run.info.status, "finished" if searched_out else "unfinished"),
        "trials": sum("state" in run.data.tags for run in study.runs("trial")),
        "trials_planned": study.request.trials,
        "looks": len(looks),
        "date": date.fromtimestamp(study.run.info.start_time / 1000).isoformat(),
        "cohort": cohort_name(reading.folders, reading.manifest) if (reading := study.request.reading) else "the demo",
        "preset": study.plan.options.preset,
        "report": study.report_file and str(study.report_file),
    }
    if champion := find_champion(study):
        best = champion.summary.rows[0].main
        row["champion"] = champion.version
        row[f"cv_{metric.key}"] = best.mean
        row["corrected_cv"] = row[f"corrected_cv_{metric.key}"] = best.corrected.value
        tests = [look for look in looks if look.level == "holdout" and look.trial == champion.summary.trial]
        row["test"] = row[f"holdout_{metric.key}"] = tests[-1].figures.get(metric.key) if tests else None
    return row
