"""What is claimed and drawn of a study of survival. ``survival.html`` words it and lays it out."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from raamil.decisions import DecisionRules
from raamil.ensemble import Prediction
from raamil.outcomes.survival import SurvivalAssessment
from raamil.stats import survival
from raamil.stats.intervals import Estimate
from search.figures.style import COLOURS, COLUMN, GREY, WIDTH
from search.reporting.characteristics import share
from search.reporting.exhibits import Cell
from search.reporting.review.verdicts import Verdict
from search.reporting.study_results import StudyResults
from search.study.plan import Enrolled

HEADINGS = {"c_index": "C-index"}
NAMES = HEADINGS | {"hazard_ratio": "Hazard ratio (high risk)", "loss": "Loss"}
TAKES_ANSWERS = False
_SHADES = {"low": COLOURS[0], "high": COLOURS[1]}


def headline(assessment: SurvivalAssessment) -> dict[str, Estimate]:
    return assessment.overall | assessment.estimates


def of_subgroup(group: SurvivalAssessment) -> dict[str, Cell]:
    return {"Events": events(group.table.truth), "C-index": group.overall["c_index"]}


def events(truth: np.ndarray) -> int:
    return int(truth[:, 1].sum())


def described(results: StudyResults, patients: Sequence[Enrolled]) -> dict[str, str]:
    outcome = results.study.plan.outcome
    truth = outcome.truth(patients)
    follow_up = survival.median_follow_up(truth)
    return {
        "Events": share(events(truth), len(truth)),
        f"Median follow-up ({outcome.read_from[0]})": "not reached" if np.isnan(follow_up) else f"{follow_up:g}",
    }


def verdict(prediction: Prediction, rules: DecisionRules, model: Mapping[str, Any]) -> Verdict:
    risk = prediction.columns["risk"]
    is_high = prediction.columns["risk_group"] == "high"
    reason = f"The risk score of {risk:.2f} is {'above' if is_high else 'not above'} the development patients' median."
    words, tone = ("High risk", "refer") if is_high else ("Low risk", "plain")
    return Verdict(words, reason, tone, risk, f"{risk:.2f}", risk)


def kaplan_meier(assessment: SurvivalAssessment, time: str) -> Figure:
    """A curve for each risk group, above its numbers at risk."""
    figure = Figure(figsize=(WIDTH, 3.5))
    curves, counts = figure.subplots(2, 1, sharex=True, height_ratios=[6, 1])
    longest = assessment.table.truth[:, 0].max()
    ticks = [tick for tick in MaxNLocator(6, steps=[1, 2, 5]).tick_values(0, longest) if 0 <= tick <= longest]
    for row, (name, who) in enumerate(assessment.risk_groups.items()):
        truth = assessment.table.truth[who]
        shade = _SHADES[name]
        times = np.append(-1e-9, np.unique(truth[:, 0]))
        shares, lows, highs = survival.kaplan_meier(truth, times)
        curves.step(times, shares, where="post", color=shade, label=f"{name.capitalize()} risk")
        curves.fill_between(times, lows, highs, step="post", color=shade, alpha=0.15, linewidth=0)
        censored = np.isin(times, truth[truth[:, 1] == 0, 0])
        curves.plot(times[censored], shares[censored], "|", color=shade, ms=4, mew=0.6)
        for tick in ticks:
            counts.text(tick, row, (truth[:, 0] >= tick).sum(), ha="center", va="center", color=shade, fontsize=8)
    curves.set(xlabel=f"Time ({time})", ylabel="Free of the event", ylim=(0, 1.02), xticks=ticks)
    curves.yaxis.set_major_formatter(PercentFormatter(1))
    curves.tick_params(labelbottom=True)
    curves.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    counts.set_yticks(range(len(assessment.risk_groups)), map(str.capitalize, assessment.risk_groups))
    counts.set_title("Number at risk", loc="left", fontsize=8)
    counts.set_ylim(1.5, -0.5)
    counts.tick_params(length=0, labelbottom=False, pad=8)
    counts.spines[:].set_visible(False)
    return figure


def predicted_and_observed(assessment: SurvivalAssessment) -> Figure:
    figure = Figure(figsize=(COLUMN, COLUMN))
    axes = figure.add_subplot(xlabel="Mean predicted survival", ylabel="Observed survival", xlim=(0, 1), ylim=(0, 1))
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
    rows = assessment.at_horizons()
    markers = dict(zip(sorted({row[0] for row in rows}), cycle("os^Dv<>p"), strict=False))
    for time, group, predicted, observed in rows:
        axes.plot([predicted] * 2, [observed.low, observed.high], color=_SHADES[group], linewidth=0.9)
        axes.plot(predicted, observed.value, markers[time], color=_SHADES[group], ms=5, clip_on=False)
    for time, marker in markers.items():
        axes.plot([], [], marker, color=GREY, ms=5, label=f"{time:g}")
    axes.legend(title="Time", loc="upper left")
    return figure
