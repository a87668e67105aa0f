"""Results as DataFrames."""

import io
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pandas as pd

from raamil.outcomes.assessment import Assessment
from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import Estimate
from raamil.tables.spreadsheets import unescape
from search.reporting.cross_validation import CrossValidationResults
from search.reporting.study_results import LookResult
from search.study.space import searched
from search.study.stored import StoredStudy
from search.tuning.trials import stored_trials
from search.workflows.results import CrossValidation, Evaluation

_TEXT_COLUMNS = ("patient_id", "label", "prediction", "site", "covariate_notes")


def predictions_frame(table: PredictionTable) -> pd.DataFrame:
    """The columns of the CSV. Ids and classes stay text, so that 007 is not 7 and NA is not missing."""
    exact = ["risk", *table.outcome.output_names, *(f"calibrated_{name}" for name in table.classes)]
    converters = dict.fromkeys(_TEXT_COLUMNS, unescape) | dict.fromkeys(exact, float)
    return pd.read_csv(io.BytesIO(table.to_csv()), converters=converters)


def evaluation_of(result: LookResult) -> Evaluation:
    look = result.stored.look
    predictions = predictions_frame(result.assessment.table)
    amended = _figures_frame(result.amended) if result.amended else None
    return Evaluation(look.number, look.version, _figures_frame(result.assessment), predictions, amended)


def cross_validation_of(results: CrossValidationResults, out: Path | None) -> CrossValidation:
    where = (
        f"The results are in {out}."
        if out
        else "For the report and the predictions as files, repeat it with --out DIR."
    )
    summary = results.text("cross_validation.txt", where=where)
    figures = _figures_frame(results.pooled.assessment)
    folds = pd.DataFrame(results.fold_rows)
    return CrossValidation(results.look.study, figures, folds, predictions_frame(results.predictions), summary)


def estimates_frame(estimates: Mapping[Any, Estimate]) -> pd.DataFrame:
    return pd.DataFrame(map(astuple, estimates.values()), pd.Index(list(estimates)), ["value", "low", "high"])


def _figures_frame(assessment: Assessment) -> pd.DataFrame:
    return estimates_frame(assessment.overall | assessment.estimates)


def trials_table(study: StoredStudy) -> pd.DataFrame:
    main, *others = (f"cv_{objective.key}" for objective in study.plan.outcome.objectives)
    rows = [
        {
            "trial": trial.number,
            "state": trial.state or "open",
            **trial.values,
            **{name: trial.run.data.metrics.get(name, float("nan")) for name in (main, *others)},
            "folds": len(trial.folds),
        }
        for trial in stored_trials(study)
    ]
    columns = ["trial", "state", *searched(study.plan.space), main, "folds", *others]
    return pd.DataFrame(rows, columns=columns)
