"""The report's numbered tables and figures. A template hands their values to ``Exhibits``, which keeps them for the
bundle and gives back their HTML."""

import base64
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from raamil.stats.intervals import Estimate
from search.figures.style import svg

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
        return cls(folds.mean(), folds.std(ddof=1))


Cell = str | int | float | Estimate | MeanAndSD


@dataclass(frozen=True)
class Exhibit:
    name: str
    """A few words for its file. An external cohort, which has the same exhibits as the hold-out, says so first."""
    caption: str
    """It begins with the section's title."""
    content: Any
    """A table's rows, its headings first; or a figure, and its SVG."""


class Exhibits:
    def __init__(self, synthetic: bool) -> None:
        self.tables: list[Exhibit] = []
        self.figures: list[Exhibit] = []
        self.plots: dict[str, bytes] = {}
        """The figures that are also stored with the study's run."""
        self._synthetic = synthetic
        self._sign = ""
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
        caption = " ".join(caption.split()) + (" Synthetic data." if self._synthetic else "")
        self.tables.append(self._exhibit(caption.partition(". ")[0], caption, [list(map(str, headings))]))
        self._sign = sign
        rows = items.items() if isinstance(items, Mapping) else zip(items)
        head = Markup().join(Markup('<th scope="col">{}</th>').format(heading) for heading in headings)
        return _TABLE.format(len(self.tables), caption, head, Markup().join(caller(*each) for each in rows))

    def row(self, name: str, *cells: Cell, lead: bool = False) -> Markup:
        self.tables[-1].content.append((name, *cells))
        start = Markup('<tr class="lead">' if lead else "<tr>")
        return Markup("{}<th>{}</th>{}</tr>").format(start, name, Markup().join(map(self._cell, cells)))

    def figure(self, description: str, figure: Figure, caption: str, stored_as: str = "") -> Markup:
        caption = " ".join(caption.split())
        content = svg(figure, self._synthetic)
        self.figures.append(self._exhibit(description, caption, (figure, content)))
        if stored_as:
            self.plots[f"plots/{stored_as}.svg"] = content
        return _FIGURE.format(data_uri(content), description, len(self.figures), caption)

    def _exhibit(self, name: str, caption: str, content: object) -> Exhibit:
        words = re.findall("[a-z0-9]+", name.lower())[:6]
        return Exhibit("-".join(["external"] * self._external + words), f"{self._section}. {caption}", content)

    def _cell(self, cell: Cell) -> Markup:
        match cell:
            case Estimate(value, low, high) if cell.defined:
                parts = (f"{number:{self._sign}.3f}" for number in (value, low, high))
                return Markup('<td>{} <span class="range">({}, {})</span></td>').format(*parts)
            case Estimate():
                return Markup('<td class="undefined">undefined</td>')
            case MeanAndSD(mean, std):
                return Markup(f"<td>{mean:.3f} ± {std:.3f}</td>")
            case float():
                return Markup(f"<td>{cell:.3f}</td>")
        return Markup("<td>{}</td>").format(cell)


def data_uri(content: bytes) -> str:
    kind = "webp" if content.startswith(b"RIFF") else "svg+xml"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
