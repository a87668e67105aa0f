"""The report's section on the search: its values and figures."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raamil.selection.optimism import TrialCurve
from raamil.selection.setting_effects import leads
from search.figures.style import COLOURS, GREY, WIDTH, colour, figure_style, short, svg
from search.reporting.study_results import StudyResults
from search.study.space import brief
from search.tuning.lessons import Lesson, lessons, more_trials, place

_CURVES = {"train_loss": "Training loss", "val_loss": "Validation loss", "val_weighted_f1": "Validation weighted F1"}
_MARKS: dict[str, dict[str, Any]] = {
    "pruned": {"marker": "x", "ms": 3.5, "color": GREY},
    "complete": {"marker": "o", "ms": 3, "color": COLOURS[0]},
    "selected": {"marker": "*", "ms": 9, "color": COLOURS[1]},
}


@figure_style()
def search_section(results: StudyResults) -> dict[str, Any]:
    """What ``search.html`` knows as ``search``. Its ``plots`` are also stored with the study's run."""
    plan, winner, curve = results.study.plan, results.winner, results.champion.summary.by_trials
    learnt = lessons(plan.space, results.trials)
    folds = [fold for _, fold in sorted(winner.folds.items())] if winner and winner.settings.uses_raa else []
    drawn = {
        "history": _history(results),
        "slices": _slices(results, learnt) if learnt else None,
        "more_trials": _more_trials(curve, plan.maximises.name) if curve and len(curve.trials) > 1 else None,
        "learning_curves": _learning_curves(results),
    }
    return {
        "plots": {name: svg(figure, plan.synthetic) for name, figure in drawn.items() if figure is not None},
        "states": Counter(trial.state for trial in results.trials),
        "gates": [f"{fold.history('gate')[fold.best_epoch]:+.3f}" for fold in folds],
        "lessons": learnt,
        "more_trials": curve and more_trials(curve),
    }


def _trials(axes: Axes, results: StudyResults, places: Mapping[int, float]) -> None:
    """Each trial in ``places``, at its mean lead, with a line over its folds' leads."""
    scored = [trial for trial in results.trials if trial.has_result]
    axes.axhline(0, color=GREY, linewidth=0.5)
    for trial, lead in zip(scored, leads([trial.scores for trial in scored]), strict=True):
        if trial.number in places:
            kind = "selected" if trial is results.winner else str(trial.state)
            axes.vlines(places[trial.number], lead.min(), lead.max(), _MARKS[kind]["color"], linewidth=0.6, alpha=0.5)
            axes.plot(places[trial.number], lead.mean(), ls="", zorder=_MARKS[kind]["ms"], label=kind, **_MARKS[kind])


def _labelled(figure: Figure, results: StudyResults) -> Figure:
    handles = {line.get_label(): line for axes in figure.axes for line in axes.lines if line.get_label() in _MARKS}
    figure.legend(handles=list(handles.values()), loc="outside lower center", ncols=3)
    figure.supylabel(f"Difference in {results.study.plan.maximises.name}", fontsize="medium")
    return figure


def _history(results: StudyResults) -> Figure | None:
    if not results.ranked:
        return None
    figure = Figure(figsize=(WIDTH, 2.6))
    axes = figure.add_subplot(xlabel="Trial")
    _trials(axes, results, {trial.number: trial.number for trial in results.trials})
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _labelled(figure, results)


def _slices(results: StudyResults, learnt: Mapping[str, Lesson]) -> Figure:
    columns = min(len(learnt), 2)
    rows = math.ceil(len(learnt) / columns)
    figure = Figure(figsize=(WIDTH, 0.6 + 1.7 * rows))
    for number, (name, lesson) in enumerate(learnt.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xlabel=name, sharey=next(iter(figure.axes), None))
        entry = results.study.plan.space[name]
        places = {trial.number: place(entry, trial.values[name]) for trial in lesson.trials}
        if isinstance(entry, list):
            ticks = entry
            places = {trial: x + 0.5 * (trial / len(results.trials) - 0.5) for trial, x in places.items()}
        else:
            middle = math.sqrt(entry["low"] * entry["high"]) if entry["log"] else (entry["low"] + entry["high"]) / 2
            ticks = [entry["low"], float(f"{middle:.2g}"), entry["high"]]
        _trials(axes, results, places)
        axes.set_xticks([place(entry, tick) for tick in ticks], [short(brief(tick)) for tick in ticks])
        for trials in lesson.harmful:
            spread = [places[trial.number] for trial in trials]
            axes.axvspan(min(spread) - 0.02, max(spread) + 0.02, color=COLOURS[1], alpha=0.1, linewidth=0)
    return _labelled(figure, results)


def _more_trials(curve: TrialCurve, objective: str) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.3))
    axes = figure.add_subplot(xlabel="Trials run", ylabel=f"Corrected {objective}")
    values, lows, highs = np.array([(each.value, each.low, each.high) for each in curve.scores]).T
    axes.fill_between(curve.trials, lows, highs, color=COLOURS[0], alpha=0.15, linewidth=0)
    axes.plot(curve.trials, values, "-o", ms=3.5, color=COLOURS[0])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _learning_curves(results: StudyResults) -> Figure | None:
    if results.winner is None:
        return None
    panels = _CURVES | ({"gate": "RAA gate"} if results.winner.settings.uses_raa else {})
    figure = Figure(figsize=(WIDTH, 3.9))
    for panel, (metric, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, 2, panel)
        for number, fold in sorted(results.winner.folds.items()):
            values = fold.history(metric)
            label = f"fold {number}" if metric == "train_loss" else None
            axes.plot(values, "-o", color=colour(number), linewidth=0.9, ms=4, markevery=[fold.best_epoch], label=label)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.set(title=title, xlabel="Epoch")
    figure.legend(loc="outside lower center", ncols=5, columnspacing=1)
    return figure
