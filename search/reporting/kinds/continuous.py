"""What is claimed and drawn of a study of a continuous value. ``continuous.html`` words it and lays it out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from raamil.decisions import DecisionRules
from raamil.ensemble import Prediction
from raamil.outcomes.assessment import Assessment
from raamil.stats.intervals import Estimate
from search.figures.style import COLOURS, COLUMN, GREY, short
from search.reporting.characteristics import median
from search.reporting.exhibits import Cell
from search.reporting.review.verdicts import Verdict
from search.reporting.study_results import StudyResults
from search.study.plan import Enrolled

HEADINGS = {"r2": "R²", "mae": "Mean absolute error", "pearson": "Pearson's r"}
NAMES = HEADINGS | {"loss": "Loss"}
TAKES_ANSWERS = False


def headline(assessment: Assessment) -> dict[str, Estimate]:
    return assessment.overall


def of_subgroup(group: Assessment) -> dict[str, Cell]:
    return {HEADINGS[key]: group.overall[key] for key in ("mae", "pearson")}


def described(results: StudyResults, patients: Sequence[Enrolled]) -> dict[str, str]:
    outcome = results.study.plan.outcome
    return {outcome.read_from[0]: median(outcome.truth(patients).tolist())}


def verdict(prediction: Prediction, rules: DecisionRules, model: Mapping[str, Any]) -> Verdict:
    value, low, high = (prediction.columns[name] for name in ("prediction", "low", "high"))
    reason = f"The model predicts {value:.3g}, with a 90% interval from {low:.3g} to {high:.3g}."
    return Verdict("Predicted", reason, "plain", value, f"{value:.3g}", value)


def predicted_and_true(assessment: Assessment, column: str) -> Figure:
    table = assessment.table
    figure = Figure(figsize=(COLUMN, COLUMN))
    axes = figure.add_subplot(xlabel=f"Predicted {short(column)}", ylabel=f"True {short(column)}")
    order = table.outputs[:, 0].argsort()
    lows, highs = (np.array(table.extras[end], float)[order] for end in ("low", "high"))
    predicted = table.outputs[order, 0]
    axes.fill_between(predicted, lows, highs, color=COLOURS[0], alpha=0.12, linewidth=0)
    axes.plot(predicted[[0, -1]], predicted[[0, -1]], ":", color=GREY)
    axes.plot(predicted, table.truth[order], "o", color=COLOURS[0], ms=3, alpha=0.7, mew=0)
    return figure
