"""Results as DataFrames."""

import io

import pandas as pd

from raamil.tables.predictions import PredictionTable
from raamil.tables.spreadsheets import unescape
from search.reporting.findings import Result
from search.workflows.results import Evaluation

_TEXT_COLUMNS = ("patient_id", "label", "prediction", "site")


def predictions_frame(table: PredictionTable) -> pd.DataFrame:
    """The columns of the CSV. Ids and classes stay text, so that 007 is not 7 and NA is not missing."""
    converters = dict.fromkeys(_TEXT_COLUMNS, unescape)
    return pd.read_csv(io.BytesIO(table.to_csv()), converters=converters, float_precision="round_trip")


def evaluation_of(result: Result) -> Evaluation:
    rows = {name: (estimate.value, estimate.low, estimate.high) for name, estimate in result.figures.overall.items()}
    figures = pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"])
    look = result.stored.look
    return Evaluation(look.number, look.version, figures, predictions_frame(result.stored.table))
