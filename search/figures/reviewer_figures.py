"""The figures that reporting guidelines ask for: calibration, net benefit, and the flow of patients."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raamil.stats.risks import Risks
from search.figures.style import COLOURS, COLUMN, GREY, WIDTH, figure_style, short, svg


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
