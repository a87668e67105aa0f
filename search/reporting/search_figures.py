"""The report's section on the search: its figures."""

import math
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raamil.selection.setting_effects import leads
from raamil.stats.objectives import Metric
from search.figures.style import COLOURS, GREY, WIDTH, colour, short
from search.reporting.study_results import StudyResults
from search.study.space import brief
from search.tuning.lessons import Lesson, place
from search.tuning.trials import Trial

_MARKS: dict[str, dict[str, Any]] = {
    "pruned": {"marker": "x", "ms": 3.5, "color": GREY},
    "complete": {"marker": "o", "ms": 3, "color": COLOURS[0]},
    "selected": {"marker": "*", "ms": 9, "color": COLOURS[1]},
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


def history(results: StudyResults) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.6))
    axes = figure.add_subplot(xlabel="Trial")
    _trials(axes, results, {trial.number: trial.number for trial in results.trials})
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _labelled(figure, results)


def slices(results: StudyResults, learnt: Mapping[str, Lesson]) -> Figure:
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


def gates(winner: Trial) -> str:
    return ", ".join(f"{fold.history('gate')[fold.best_epoch]:+.3f}" for _, fold in sorted(winner.folds.items()))


def training(winner: Trial, metric: Metric) -> Figure:
    panels = {"train_loss": "Training loss", "val_loss": "Validation loss"}
    panels[f"val_{metric.key}"] = f"Validation {metric.name}"
    if winner.settings.uses_raa:
        panels["gate"] = "RAA gate"
    figure = Figure(figsize=(WIDTH, 3.9))
    for panel, (key, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, 2, panel)
        for number, fold in sorted(winner.folds.items()):
            values = fold.history(key)
            label = f"fold {number}" if key == "train_loss" else None
            axes.plot(values, "-o", color=colour(number), linewidth=0.9, ms=4, markevery=[fold.best_epoch], label=label)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.set(title=title, xlabel="Epoch")
    figure.legend(loc="outside lower center", ncols=5, columnspacing=1)
    return figure
