"""Figures of a model's predictions."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import precision_recall_curve, roc_curve

from raamil import heatmaps
from raamil.stats.intervals import wilson
from raamil.tables.predictions import PredictionTable
from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import COLOURS, GREY, WIDTH, colour, figure_style, short, svg

_UNIT = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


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
    roc.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate", **_UNIT)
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
    """Accuracy as the least certain patients are referred."""
    figure = Figure(figsize=(3.4, 2.5))
    referral, right = figure.add_subplot(), _by_certainty(table.truth, table.probabilities)[1]
    kept = np.arange(1, len(right) + 1)
    shares = [wilson(hits / count, int(count)) for hits, count in zip(right.cumsum(), kept, strict=True)]
    low, high = [share.low for share in shares], [share.high for share in shares]
    referral.fill_between(kept / len(right), low, high, color=COLOURS[0], alpha=0.15, linewidth=0)
    referral.plot(kept / len(right), [share.value for share in shares], color=COLOURS[0])
    referral.set(title="Referring the least certain", xlabel="Share of patients kept", ylabel="Accuracy", **_UNIT)
    return svg(figure, synthetic)


def attention_map(thumbnail: bytes, heat: Any, top: float) -> bytes:
    buffer = io.BytesIO()
    heatmaps.overlay(Image.open(io.BytesIO(thumbnail)), np.array(heat), top).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


@figure_style()
def attention_scale(top: float) -> bytes:
    figure = Figure(figsize=(3.6, 0.56))
    scale = ScalarMappable(Normalize(0, top), heatmaps.COLOURS)
    bar = figure.colorbar(scale, cax=figure.add_subplot(), orientation="horizontal")
    bar.set_label(heatmaps.SCALE_LABEL, fontsize=8)
    bar.ax.tick_params(labelsize=8, length=2)
    return svg(figure, synthetic=False)
