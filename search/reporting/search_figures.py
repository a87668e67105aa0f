"""Figures of the search itself."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from search.figures.style import COLOURS, GREY, WIDTH, colour, figure_style, svg
from search.reporting.study_results import StudyResults
from search.study.space import Space, brief, describe, searched
from search.tuning.trials import Trial

_CURVES = {"train_loss": "Training loss", "val_loss": "Validation loss", "val_weighted_f1": "Validation weighted F1"}


def search_section(results: StudyResults) -> dict[str, Any]:
    """What ``search.html`` knows as ``search``. Its ``plots`` are also stored with the study's run."""
    winner = results.winner
    folds = [fold for _, fold in sorted(winner.folds.items())] if winner and winner.settings.uses_raa else []
    return {
        "plots": search_figures(results),
        "states": Counter(trial.state for trial in results.trials),
        "gates": [f"{fold.history('gate')[fold.best_epoch]:+.3f}" for fold in folds],
        "edges": edge_warnings(results.study.plan.space, winner.values) if winner else [],
    }


@figure_style()
def search_figures(results: StudyResults) -> dict[str, bytes]:
    """By file name. A figure that the study gives no ground for is left out."""
    drawn = {
        "history": _history(results),
        "slices": _slices(results),
        "learning_curves": _learning_curves(results),
    }
    return {name: svg(figure, results.study.plan.synthetic) for name, figure in drawn.items() if figure is not None}


def _dots(axes: Axes, results: StudyResults, place: dict[int, float]) -> None:
    def dots(trials: Sequence[Trial], **style: object) -> None:
        if trials:
            axes.plot([place[t.number] for t in trials], [t.objective for t in trials], ls="", **style)  # type: ignore[arg-type]

    pruned = [trial for trial in results.trials if trial.state == "pruned" and trial.scores]
    dots(pruned, marker="x", ms=3.5, mew=0.8, color=GREY, label="pruned (mean of its folds)")
    dots(results.ranked, marker="o", ms=3.5, color=COLOURS[0], label="complete")
    dots([results.winner] if results.winner else [], marker="*", ms=10, color=COLOURS[1], label="champion")


def _history(results: StudyResults) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.9))
    axes, complete = figure.add_subplot(), sorted(results.ranked, key=lambda trial: trial.number)
    best = np.maximum.accumulate([trial.objective for trial in complete])
    axes.step([trial.number for trial in complete], best, where="post", color=COLOURS[0], linewidth=0.8)
    _dots(axes, results, {trial.number: trial.number for trial in results.trials})
    corrected = results.champion.summary.corrected.value
    whose = "the whole blend, " if results.study.plan.learnt else ""
    axes.axhline(
        corrected, color=COLOURS[1], linestyle="--", linewidth=0.9, label=f"{whose}corrected (one fold's model)"
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title="History", xlabel="Trial", ylabel=f"CV {results.study.plan.maximises.name}")
    figure.legend(loc="outside lower center", ncols=2, columnspacing=1, handletextpad=0.3)
    return figure


def _slices(results: StudyResults) -> Figure | None:
    space = searched(results.study.plan.space)
    if not space or len(results.trials) == 1:
        return None
    columns = min(len(space), 2)
    rows = math.ceil(len(space) / columns)
    figure = Figure(figsize=(WIDTH, 1.8 * rows))
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False, gridspec_kw={"wspace": 0.12})
    for axes, (name, entry) in zip(grid.flat, space.items(), strict=False):
        if isinstance(entry, list):
            _dots(axes, results, {trial.number: entry.index(trial.values[name]) for trial in results.trials})
            axes.set_xticks(range(len(entry)), [brief(choice) for choice in entry])
            axes.set_xlim(-0.5, len(entry) - 0.5)
        else:
            _dots(axes, results, {trial.number: trial.values[name] for trial in results.trials})
            axes.set_xscale("log" if entry["log"] else "linear")
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
            middle = math.sqrt(entry["low"] * entry["high"]) if entry["log"] else (entry["low"] + entry["high"]) / 2
            axes.set_xticks([entry["low"], float(f"{middle:.2g}"), entry["high"]])
        axes.set_xlabel(name)
    for axes in grid.flat[len(space) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel(f"CV {results.study.plan.maximises.name}")
    return figure


def _learning_curves(results: StudyResults) -> Figure | None:
    if results.winner is None:
        return None
    panels = _CURVES | ({"gate": "RAA gate"} if results.winner.settings.uses_raa else {})
    figure = Figure(figsize=(WIDTH, 3.9))
    for place, (metric, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, 2, place)
        for number, fold in sorted(results.winner.folds.items()):
            values = fold.history(metric)
            label = f"fold {number}" if metric == "train_loss" else None
            axes.plot(values, "-o", color=colour(number), linewidth=0.9, ms=4, markevery=[fold.best_epoch], label=label)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.set(title=title, xlabel="Epoch")
    figure.legend(loc="outside lower center", ncols=5, columnspacing=1)
    return figure


def edge_warnings(space: Space, values: Mapping[str, Any]) -> list[str]:
    """Where the best value is an end choice, or lies in the outer twentieth of its range."""
    warnings = []
    for name, entry in searched(space).items():
        value = values[name]
        if isinstance(entry, list) and len(entry) == 2:  # Either is at an edge.
            continue
        if isinstance(entry, list):
            position = entry.index(value) / (len(entry) - 1)
        else:
            low, here, high = (math.log(x) if entry["log"] else x for x in (entry["low"], value, entry["high"]))
            position = (here - low) / (high - low)
        if not 0.05 < position < 0.95:
            warnings.append(
                f"The best {name}, {brief(value)}, lies at the {'lower' if position < 0.5 else 'upper'} edge of its "
                f"range ({describe(entry)}). If the setting can go further, a wider range may do better."
            )
    return warnings
