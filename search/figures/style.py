"""The look that all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GREY = "#9aa0a6"
WIDTH = 4.9
"""In inches. MLflow shows the report in a frame of 514 px, where a wider figure's text would be shrunk."""
COLUMN = 3.4
"""That of a journal's column."""

_STYLE: Any = {
    "font.size": 8.5,
    "font.family": "sans-serif",
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # The browser draws the text, so class names in any script come out.
    "svg.hashsalt": "raamil",
    "text.parse_math": False,  # A class name may hold dollar signs.
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Also works as a decorator."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support|constrained_layout")
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def short(name: str, most: int = 22) -> str:
    """A name that fits on an axis and is legal in XML. The tables give it in full."""
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= most else f"{text[: most - 9]}…{text[-8:]}"


def svg(figure: Figure, synthetic: bool) -> bytes:
    """A figure is made and saved under ``figure_style``."""
    if synthetic:  # A figure may be copied out of its report.
        figure.suptitle("synthetic data", x=0.995, ha="right", fontsize=8, color="#b3261e")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return buffer.getvalue()


@figure_style()
def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=300, metadata={"Software": "raamil"})
    return buffer.getvalue()
