"""The report's numbered tables and figures. A template hands their values to ``Exhibits``, which keeps them for the
bundle and gives back their HTML."""

import base64
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from raamil.stats.intervals import Estimate
from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import png, svg

_TABLE = Markup(
    '<div class="scroll"><table><caption><b>Table {}.</b> {}</caption>'
    "<thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>"
)
_FIGURE = Markup('<figure><img src="{}" alt="{}"><figcaption><b>Figure {}.</b> {}</figcaption></figure>')


@dataclass(frozen=True)
class MeanAndSD:
    mean: float
    std: float

    @classmethod
    def of(cls, folds: np.ndarray) -> "MeanAndSD":
        return cls(folds.mean(), folds.std(ddof=1)) if len(folds) > 1 else cls(next(iter(folds), np.nan), np.nan)


Cell = str | int | float | Estimate | MeanAndSD


class Exhibits:
    def __init__(self, synthetic: bool) -> None:
        self.files: dict[str, bytes] = {}
        """The bundle's tables, and its figures as SVG."""
        self.drawings: dict[str, Figure] = {}
        """By the name of its PNG, which takes long to draw."""
        self.captions: dict[str, list[str]] = {"Figure": [], "Table": []}
        self.plots: dict[str, bytes] = {}
        """The figures that are also stored with the study's run."""
        self._synthetic = synthetic
        self._rows: list[tuple[Sequence[Cell], bool]] = []
        self.section("Summary")

    def section(self, title: str, external: bool = False) -> Markup:
        self._section = title
        self._external = external
        return Markup("<h2>{}</h2>").format(title)

    def table(
        self, caption: str, headings: Sequence[object], items: Iterable[Any], caller: Callable[..., str], sign: str = ""
    ) -> Markup:
        """A ``{% call %}`` block, which makes a ``row`` of each item, or of each key and value. No items, no table."""
        if not items:
            return Markup()
        self._rows = []
        for each in items.items() if isinstance(items, Mapping) else zip(items):
            caller(*each)
        caption = " ".join(caption.split()) + (" Synthetic data." if self._synthetic else "")
        number, name = self._add("Table", caption.partition(". ")[0], caption, ["csv"])
        self.files[f"{name}.csv"] = _csv(headings, [cells for cells, _ in self._rows])
        head = Markup().join(Markup('<th scope="col">{}</th>').format(heading) for heading in headings)
        return _TABLE.format(number, caption, head, Markup().join(_row(*row, sign) for row in self._rows))

    def row(self, *cells: Cell, lead: bool = False) -> None:
        self._rows.append((cells, lead))

    def figure(self, description: str, figure: Figure, caption: str, stored_as: str = "") -> Markup:
        caption = " ".join(caption.split())
        number, name = self._add("Figure", description, caption, ["svg", "png"])
        content = self.files[f"{name}.svg"] = svg(figure, self._synthetic)
        self.drawings[f"{name}.png"] = figure
        if stored_as:
            self.plots[f"plots/{stored_as}.svg"] = content
        return _FIGURE.format(data_uri(content), description, number, caption)

    def bundle(self) -> dict[str, bytes]:
        """The figures and tables have the numbers that they have in the report."""
        captions = "\n".join(self.captions["Figure"] + self.captions["Table"]).encode(errors="backslashreplace")
        return self.files | {name: png(figure) for name, figure in self.drawings.items()} | {"captions.txt": captions}

    def _add(self, kind: str, description: str, caption: str, endings: Sequence[str]) -> tuple[int, str]:
        """Its number, and the name of its files. An external cohort has the same exhibits as the hold-out."""
        number = len(self.captions[kind]) + 1
        words = ["external"] * self._external + re.findall("[a-z0-9]+", description.lower())[:6]
        name = "-".join([kind.lower(), f"{number:02d}", *words])
        files = ", ".join(f"{name}.{ending}" for ending in endings)
        self.captions[kind].append(f"{kind} {number}. {self._section}. {caption}\n{files}\n")
        return number, name


def _row(cells: Sequence[Cell], lead: bool, sign: str) -> Markup:
    start = Markup('<tr class="lead">' if lead else "<tr>")
    figures = Markup().join(_cell(cell, sign) for cell in cells[1:])
    return Markup("{}<th>{}</th>{}</tr>").format(start, cells[0], figures)


def _cell(cell: Cell, sign: str) -> Markup:
    match cell:
        case Estimate(value, low, high) if cell.defined:
            return Markup(f'<td>{value:{sign}.3f} <span class="range">({low:{sign}.3f}, {high:{sign}.3f})</span></td>')
        case Estimate():
            return Markup('<td class="undefined">undefined</td>')
        case MeanAndSD(mean, std):
            return Markup(f"<td>{mean:.3f} ± {std:.3f}</td>")
        case float():
            return Markup(f"<td>{cell:.3f}</td>")
    return Markup("<td>{}</td>").format(cell)


def _csv(headings: Sequence[object], rows: Sequence[Sequence[Cell]]) -> bytes:
    """A figure with its interval becomes three columns of numbers."""
    first = zip(headings, rows[0], strict=True)
    header = [f"{heading}{ending}" for heading, cell in first for ending in _parts(cell)]
    return csv_bytes(header, ([_rounded(part) for cell in row for part in _parts(cell).values()] for row in rows))


def _parts(cell: Cell) -> dict[str, object]:
    """By what each adds to the column's heading."""
    if isinstance(cell, Estimate):
        return {"": cell.value, " low": cell.low, " high": cell.high}
    if isinstance(cell, MeanAndSD):
        return {"": cell.mean, " SD": cell.std}
    return {"": cell}


def _rounded(part: object) -> object:
    if not isinstance(part, float):
        return part
    return "" if math.isnan(part) else round(float(part), 3)


def data_uri(content: bytes) -> str:
    kind = "webp" if content.startswith(b"RIFF") else "svg+xml"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
