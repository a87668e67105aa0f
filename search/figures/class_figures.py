"""Figures of a model's predictions of classes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from raamil.outcomes.classes import Classes
from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import Estimate, confusion_matrix
from raamil.stats.risks import Risks
from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import COLOURS, COLUMN, GREY, WIDTH, colour, figure_style, short, svg

_UNIT = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


@figure_style()
def confusion_files(outcome: Classes, truth: np.ndarray, outputs: np.ndarray, synthetic: bool) -> dict[str, bytes]:
    matrix = confusion_matrix(truth, outputs)
    rows = [(name, *counts) for name, counts in zip(outcome.names, matrix.tolist(), strict=True)]
    return {
        "confusion_matrix.csv": csv_bytes(["true \\ predicted", *outcome.names], rows),
        "confusion_matrix.svg": svg(confusion(matrix, outcome.names), synthetic),
    }


@figure_style()
def look_files(outcome: Classes, table: PredictionTable, synthetic: bool) -> dict[str, bytes]:
    files = confusion_files(Classes(table.classes), table.truth, table.outputs, synthetic)
    return files | {"curves.svg": svg(curves(table), synthetic)}


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    side = min(1.9 + 0.38 * len(classes), 9)
    figure = Figure(figsize=(side + 0.3, side))
    axes = figure.add_subplot()
    names = [short(name) for name in classes]
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    edges = np.arange(len(classes) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.1, edgecolors="white")
    for (row, column), count in np.ndenumerate(matrix):
        axes.text(column, row, str(count), ha="center", va="center", color="w" if shares[row, column] > 0.6 else "k")
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="True", ylim=(edges[-1], edges[0]), box_aspect=1)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def curves(table: PredictionTable) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.6 + 0.17 * math.ceil(len(table.classes) / 2)))
    roc, pr = figure.subplots(1, 2)
    roc.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
    lines = []
    names = []
    for index, name in enumerate(table.classes):
        positive = table.truth == index
        score = table.outputs[:, index]
        defined = positive.any() and not positive.all()
        lines += roc.plot(*(roc_curve(positive, score)[:2] if defined else ([], [])), color=colour(index), alpha=0.85)
        names.append(f"{short(name)} ({f'n = {positive.sum()}' if defined else 'undefined'})")
        if defined:
            precision, recall, _ = precision_recall_curve(positive, score)
            pr.step(recall, precision, where="post", color=colour(index), alpha=0.85)
    roc.set(title="ROC", xlabel="1 − specificity", ylabel="Sensitivity", **_UNIT)
    pr.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", **_UNIT)
    figure.legend(lines, names, loc="outside lower center", ncols=2)
    return figure


def roc_of_two(
    positive: np.ndarray, name: str, models: Mapping[str, tuple[np.ndarray, Estimate]], referred: np.ndarray | None
) -> Figure:
    """``models`` have each one's scores and AUC by title, the model's own first. ``name`` is the positive class."""
    figure = Figure(figsize=(COLUMN, 3.3 + 0.16 * len(models)))
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
    for index, (title, (scores, auc)) in enumerate(models.items()):
        label = f"{short(title, 26)}: {auc.value:.2f} ({auc.low:.2f}–{auc.high:.2f})"
        style: Any = {"linewidth": 0.8, "linestyle": "--"} if index else {"linewidth": 1.8, "zorder": 3}
        axes.plot(*roc_curve(positive, scores)[:2], color=colour(index), label=label, **style)
    if referred is not None:
        point = referred[~positive].mean(), referred[positive].mean()
        axes.plot(*point, "o", color="k", markerfacecolor="w", ms=6, zorder=4, label="Operating point")
    axes.set(xlabel="1 − specificity", ylabel=f"Sensitivity for {short(name)}", box_aspect=1, **_UNIT)
    figure.legend(loc="outside lower center", title="AUC (95% CI)", alignment="left")
    return figure


def calibration_plot(panels: Mapping[str, Risks], predicted: str, observed: str) -> Figure:
    figure = Figure()
    for axes, risks in _panels(figure, panels):
        axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
        for risk, share in risks.groups():
            spread = [[share.value - share.low], [share.high - share.value]]
            axes.errorbar(risk, share.value, spread, fmt="o", color=COLOURS[0], ms=4, lw=0.9)
        axes.plot(risks.risk, np.where(risks.positive, 1.05, -0.05), "|", color="k", ms=5, mew=0.5, alpha=0.5)
        axes.set(xlabel=predicted, ylabel=observed, xlim=(-0.02, 1.02))
    return figure


def decision_curve(conditions: Mapping[str, Risks]) -> Figure:
    figure = Figure()
    thresholds = np.linspace(0.01, 0.99, 99)
    for axes, risks in _panels(figure, conditions):
        everyone = Risks(risks.positive, np.ones(len(risks.risk)))
        axes.plot(thresholds, risks.net_benefit(thresholds), color=COLOURS[0], label="Model", zorder=3)
        axes.plot(thresholds, everyone.net_benefit(thresholds), "--", color=COLOURS[1], lw=0.9, label="Refer all")
        axes.axhline(0, color=GREY, linewidth=0.9, label="Refer none")
        highest = risks.positive.mean()
        axes.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=(0, 1), ylim=(-highest / 4, highest * 1.1))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _panels(figure: Figure, conditions: Mapping[str, Risks]) -> Iterator[tuple[Axes, Risks]]:
    rows = math.ceil(len(conditions) / 2)
    columns = min(len(conditions), 2)
    figure.set_size_inches((COLUMN, 3.1) if columns == 1 else (WIDTH, 2.3 * rows + 0.2))
    for number, (name, risks) in enumerate(conditions.items(), 1):
        yield figure.add_subplot(rows, columns, number, title=short(name, 60 // columns - 8)), risks
