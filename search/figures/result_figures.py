"""Figures of a study's results: its model's predictions, and the flow of its patients."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from sklearn.metrics import precision_recall_curve, roc_curve

from raamil import heatmaps
from raamil.outcomes.classes import Classes
from raamil.outcomes.outcome import Outcome
from raamil.selection.learning_curve import LearningCurve
from raamil.stats.intervals import Estimate, confusion_matrix, wilson
from raamil.stats.risks import Risks
from raamil.tables.predictions import PredictionTable
from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import COLOURS, COLUMN, GREY, WIDTH, colour, figure_style, short, svg

_UNIT = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


@figure_style()
def forest(models: Mapping[str, Estimate], figure_name: str, synthetic: bool) -> bytes:
    """``models`` are by title, the study's first."""
    figure = Figure(figsize=(WIDTH, 0.8 + 0.25 * len(models)))
    axes = figure.add_subplot()
    axes.axvline(next(iter(models.values())).value, color=COLOURS[0], linestyle=":", linewidth=0.8)
    for row, estimate in enumerate(models.values()):
        shade = GREY if row else COLOURS[0]
        axes.plot([estimate.low, estimate.high], [row, row], color=shade, linewidth=1.6)
        axes.plot(estimate.value, row, "s", color=shade, ms=6)
    axes.set_yticks(range(len(models)), [short(title, 28) for title in models])
    axes.set(xlabel=f"{figure_name} (95% CI)", ylim=(len(models) - 0.5, -0.5))
    values = axes.secondary_yaxis("right")
    values.set_yticks(range(len(models)), [f"{estimate.value:.2f}" for estimate in models.values()])
    for side in (axes, values):
        side.tick_params(axis="y", length=0)
        side.spines[["left", "right"]].set_visible(False)
    return svg(figure, synthetic)


@figure_style()
def confusion(matrix: np.ndarray, classes: Sequence[str], synthetic: bool) -> bytes:
    side = min(1.9 + 0.38 * len(classes), 9)
    figure = Figure(figsize=(side + 0.3, side))
    axes, names = figure.add_subplot(), [short(name) for name in classes]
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
    return svg(figure, synthetic)


def confusion_files(matrix: np.ndarray, classes: Sequence[str], synthetic: bool) -> dict[str, bytes]:
    rows = [(name, *counts) for name, counts in zip(classes, matrix.tolist(), strict=True)]
    return {
        "confusion_matrix.csv": csv_bytes(["true \\ predicted", *classes], rows),
        "confusion_matrix.svg": confusion(matrix, classes, synthetic),
    }


@figure_style()
def curves(table: PredictionTable, synthetic: bool) -> bytes:
    figure = Figure(figsize=(WIDTH, 2.6 + 0.17 * math.ceil(len(table.classes) / 2)))
    roc, pr = figure.subplots(1, 2)
    roc.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
    lines, names, truth = [], [], table.truth
    for index, name in enumerate(table.classes):
        positive, score = truth == index, table.probabilities[:, index]
        defined = positive.any() and not positive.all()
        lines += roc.plot(*(roc_curve(positive, score)[:2] if defined else ([], [])), color=colour(index), alpha=0.85)
        names.append(f"{short(name)} ({f'n = {positive.sum()}' if defined else 'undefined'})")
        if defined:
            precision, recall, _ = precision_recall_curve(positive, score)
            pr.step(recall, precision, where="post", color=colour(index), alpha=0.85)
    roc.set(title="ROC", xlabel="1 − specificity", ylabel="Sensitivity", **_UNIT)
    pr.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", **_UNIT)
    figure.legend(lines, names, loc="outside lower center", ncols=2)
    return svg(figure, synthetic)


@figure_style()
def reliability(table: PredictionTable, calibrated: np.ndarray | None, synthetic: bool) -> bytes:
    """How often the likeliest class is right, against its probability: before calibration, and after."""
    panels = {"Before calibration": table.probabilities} | ({} if calibrated is None else {"After": calibrated})
    figure = Figure(figsize=(WIDTH * len(panels) / 2, 2.5))
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, probabilities) in zip(grid, panels.items(), strict=True):
        certainty, right = _by_certainty(table.truth, probabilities)
        axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
        for group in np.array_split(np.arange(len(right)), int(np.clip(len(right) // 8, min(len(right), 3), 10))):
            share = wilson(right[group].mean(), len(group))
            spread = [[share.value - share.low], [share.high - share.value]]
            axes.errorbar(certainty[group].mean(), share.value, spread, fmt="o", color=COLOURS[0], ms=4, lw=0.9)
        axes.set(title=title, xlabel="Probability of the likeliest class", **_UNIT)
    grid[0].set_ylabel("Share right")
    return svg(figure, synthetic)


def _by_certainty(truth: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's highest probability and whether its class is right, the most certain first."""
    order = np.argsort(-probabilities.max(axis=1), kind="stable")
    return probabilities.max(axis=1)[order], (probabilities.argmax(axis=1) == truth)[order]


@figure_style()
def confidence(table: PredictionTable, synthetic: bool) -> bytes:
    """Accuracy as the least certain patients are set aside."""
    figure = Figure(figsize=(3.4, 2.5))
    referral, right = figure.add_subplot(), _by_certainty(table.truth, table.probabilities)[1]
    kept = np.arange(1, len(right) + 1)
    shares = [wilson(hits / count, int(count)) for hits, count in zip(right.cumsum(), kept, strict=True)]
    low, high = [share.low for share in shares], [share.high for share in shares]
    referral.fill_between(kept / len(right), low, high, color=COLOURS[0], alpha=0.15, linewidth=0)
    referral.plot(kept / len(right), [share.value for share in shares], color=COLOURS[0])
    referral.set(title="Setting aside the least certain", xlabel="Share of patients kept", ylabel="Accuracy", **_UNIT)
    return svg(figure, synthetic)


@figure_style()
def roc_of_two(
    positive: np.ndarray,
    name: str,
    models: Mapping[str, tuple[np.ndarray, Estimate]],
    referred: np.ndarray | None,
    synthetic: bool,
) -> bytes:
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
    return svg(figure, synthetic)


@figure_style()
def learning_curve(curve: LearningCurve, figure_name: str, synthetic: bool) -> bytes:
    figure = Figure(figsize=(COLUMN, 2.5))
    axes, values = figure.add_subplot(), np.array([score.value for score in curve.scores])
    spread = np.abs(np.array([[score.low, score.high] for score in curve.scores]).T - values)
    axes.errorbar(curve.patients, values, spread, fmt="o-", color=COLOURS[0], ms=4, lw=1)
    axes.set(xlabel="Training patients", ylabel=f"Cross-validated {figure_name}", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return svg(figure, synthetic)


@figure_style()
def examples(patients: Sequence[Mapping[str, Any]], thumbnails: Mapping[str, bytes], synthetic: bool) -> bytes:
    """A numbered row for each patient: their images, each beside its map, and the maps' scale."""
    pairs = max(len(patient["images"]) for patient in patients)
    across = 2 if pairs == 1 else 1
    rows, side = math.ceil(len(patients) / across), (WIDTH / across - 0.6) / (2 * pairs)
    tallest = max(np.divide(*np.shape(image["heat"])) for patient in patients for image in patient["images"])
    figure = Figure(figsize=(WIDTH, rows * (side * min(tallest, 2) + 0.3) + 0.2 * synthetic), dpi=200)
    parts = figure.subfigures(rows, across, squeeze=False).flat
    for number, (part, patient) in enumerate(zip(parts, patients, strict=False), 1):
        called = "rightly" if patient["label"] == patient["prediction"] else short(patient["prediction"], 16)
        part.suptitle(f"({number}) {short(patient['label'], 16)}, called {called}", x=0.01, ha="left", fontsize=8)
        panels = part.subplots(1, 2 * pairs)
        for panel in panels:
            panel.set_axis_off()
        for index, image in enumerate(patient["images"]):
            plain, heat = Image.open(io.BytesIO(thumbnails[image["thumbnail"]])), np.array(image["heat"])
            panels[2 * index].imshow(plain)
            panels[2 * index + 1].imshow(heatmaps.overlay(plain, heat, patient["top"]))
            if index == 0 and np.ptp(np.nan_to_num(heat, nan=1)):  # One telling cell is too small to see at this size.
                row, column = (np.unravel_index(np.nanargmax(heat), heat.shape) + np.array(0.5)) / heat.shape
                for panel, ring in zip(panels, ("k", "w"), strict=False):
                    panel.autoscale(False)
                    panel.plot(column * plain.width, row * plain.height, "o", ms=8, mfc="none", mec=ring, mew=0.7)
        scale = ScalarMappable(Normalize(0, patient["top"]), heatmaps.COLOURS)
        bar = part.colorbar(scale, ax=panels, fraction=0.04, pad=0.01, aspect=12, shrink=0.8)
        bar.set_label("Evidence", fontsize=8, labelpad=1)
        bar.ax.tick_params(labelsize=8, length=2, pad=1)
    return svg(figure, synthetic)


@figure_style()
def calibration_plot(conditions: Mapping[str, Risks], synthetic: bool) -> bytes:
    figure = Figure()
    for axes, risks in _panels(figure, conditions):
        axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.8)
        for predicted, observed in risks.groups():
            spread = [[observed.value - observed.low], [observed.high - observed.value]]
            axes.errorbar(predicted, observed.value, spread, fmt="o", color=COLOURS[0], ms=4, lw=0.9)
        axes.plot(risks.risk, np.where(risks.positive, 1.05, -0.05), "|", color="k", ms=5, mew=0.5, alpha=0.5)
        axes.set(xlabel="Predicted probability", ylabel="Observed proportion", xlim=(-0.02, 1.02))
    return svg(figure, synthetic)


@figure_style()
def decision_curve(conditions: Mapping[str, Risks], synthetic: bool) -> bytes:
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
    return svg(figure, synthetic)


def _panels(figure: Figure, conditions: Mapping[str, Risks]) -> Iterator[tuple[Axes, Risks]]:
    rows = math.ceil(len(conditions) / 2)
    columns = min(len(conditions), 2)
    figure.set_size_inches((COLUMN, 3.1) if columns == 1 else (WIDTH, 2.3 * rows + 0.2))
    for number, (name, risks) in enumerate(conditions.items(), 1):
        yield figure.add_subplot(rows, columns, number, title=short(name, 60 // columns - 8)), risks


@figure_style()
def flow_diagram(found: str, excluded: Sequence[str], included: str, sides: Sequence[str], synthetic: bool) -> bytes:
    """Each argument is a box's text, and ``excluded`` the lines of one. Without any, ``found`` is left out."""
    top = 6 + (len(excluded) + 4 if excluded else 0)  # In lines of text.
    figure = Figure(figsize=(WIDTH, 0.17 * (top + 4)))
    axes = figure.add_subplot(xlim=(0, 1), ylim=(-1, top + 1.5))
    axes.set_axis_off()

    def box(text: str, x: float, y: float, align: str = "center") -> None:
        frame = {"boxstyle": "square,pad=0.5", "facecolor": "w", "edgecolor": COLOURS[0], "linewidth": 0.8}
        axes.text(x, y, text, ha=align, va="center", bbox=frame, fontsize=8)

    def line(xs: Sequence[float], ys: Sequence[float]) -> None:
        axes.plot(xs, ys, color=GREY, linewidth=0.9)

    middle = 0.19 if excluded else 0.5
    if excluded:
        box(found, middle, top)
        line([middle, middle], [top, 6])
        box("\n".join(excluded), 0.34, (top + 6) / 2, "left")
        line([middle, 0.34], [(top + 6) / 2] * 2)
    box(included, middle, 6)
    for text, x in zip(sides, (0.19, 0.81), strict=False):
        box(text, x, 1)
        line([middle, middle, x, x], [6, 3.5, 3.5, 1])
    return svg(figure, synthetic)


@singledispatch
def fold_plots(outcome: Outcome, truth: np.ndarray, outputs: np.ndarray, synthetic: bool) -> Mapping[str, bytes]:
    """The files that show a run's out-of-fold predictions. A kind of outcome has none unless it registers some."""
    return {}


@fold_plots.register
def _confusion_plots(outcome: Classes, truth: np.ndarray, outputs: np.ndarray, synthetic: bool) -> Mapping[str, bytes]:
    return confusion_files(confusion_matrix(truth, outputs), outcome.names, synthetic)
