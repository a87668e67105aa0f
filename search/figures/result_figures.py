"""Figures of a study of any outcome."""

import io
import math
from collections.abc import Mapping, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from raamil import heatmaps
from raamil.outcomes.classes import Classes
from raamil.outcomes.outcome import Outcome
from raamil.outcomes.table import PredictionTable
from raamil.stats.intervals import Estimate
from search.figures.class_figures import confusion_files, look_files
from search.figures.style import COLOURS, COLUMN, GREY, WIDTH, short


def forest(models: Mapping[str, Estimate], figure_name: str) -> Figure:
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
    return figure


def growth(counts: Sequence[int], scores: Sequence[Estimate], counted: str, score: str) -> Figure:
    """How a score changes with a number of patients, or of trials."""
    figure = Figure(figsize=(COLUMN, 2.5))
    axes = figure.add_subplot(xlabel=counted, ylabel=score)
    values, lows, highs = np.array([(each.value, each.low, each.high) for each in scores]).T
    axes.fill_between(counts, lows, highs, color=COLOURS[0], alpha=0.15, linewidth=0)
    axes.plot(counts, values, "-o" if len(counts) < 20 else "-", ms=3.5, color=COLOURS[0])
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def examples(patients: Mapping[str, Mapping[str, Any]], thumbnails: Mapping[str, bytes]) -> Figure:
    """A row for each patient, by title: their images, each beside its map, and the maps' scale."""
    images = [patient["images"] for patient in patients.values()]
    pairs = max(map(len, images))
    across = 2 if pairs == 1 else 1
    rows = math.ceil(len(patients) / across)
    side = (WIDTH / across - 0.6) / (2 * pairs)
    tallest = max(np.divide(*np.shape(image["heat"])) for row in images for image in row)
    figure = Figure(figsize=(WIDTH, rows * (side * min(tallest, 2) + 0.3) + 0.2), dpi=200)
    parts = figure.subfigures(rows, across, squeeze=False).flat
    for part, (title, patient) in zip(parts, patients.items(), strict=False):
        part.suptitle(title, x=0.01, ha="left", fontsize=8)
        panels = part.subplots(1, 2 * pairs)
        for panel in panels:
            panel.set_axis_off()
        for index, image in enumerate(patient["images"]):
            plain = Image.open(io.BytesIO(thumbnails[image["thumbnail"]]))
            heat = np.array(image["heat"])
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
    return figure


def flow_diagram(found: str, excluded: Sequence[str], included: str, sides: Sequence[str]) -> Figure:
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
    return figure


@singledispatch
def fold_plots(outcome: Outcome, truth: np.ndarray, outputs: np.ndarray, synthetic: bool) -> Mapping[str, bytes]:
    """The files that show a run's out-of-fold predictions. A kind of outcome has none unless it registers some."""
    return {}


@singledispatch
def look_plots(outcome: Outcome, table: PredictionTable, synthetic: bool) -> Mapping[str, bytes]:
    """Likewise for a look's run. Its report has more."""
    return {}


fold_plots.register(Classes, confusion_files)
look_plots.register(Classes, look_files)
