"""The report's numbered tables and figures. A template hands their values to ``Exhibits``, which keeps them for the
bundle and gives back their HTML."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from raamil.stats.intervals import Estimate


@dataclass(frozen=True)
class MeanAndSD:
    mean: float
    sd: float


Cell = str | int | float | Estimate | MeanAndSD


@dataclass(frozen=True)
class Section:
    title: str
    external: bool = False
    """Whether it is of an external cohort, which has the same exhibits as the hold-out."""


@dataclass
class Table:
    section: Section
    caption: str
    headings: Sequence[str]
    signed: bool
    """Whether its estimates are differences."""
    rows: list[Sequence[Cell]] = field(default_factory=list)


@dataclass
class Figure:
    section: Section
    caption: str
    pictures: list[tuple[bytes, str]] = field(default_factory=list)
    """Each one's content and description."""


class Exhibits:
    """``table`` and ``figure`` are used as ``{% call %}`` blocks, around ``row`` and ``picture``."""

    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.figures: list[Figure] = []
        self._section = Section("Summary")

    def section(self, title: str, external: bool = False) -> Markup:
        self._section = Section(title, external)
        return Markup("<h2>{}</h2>").format(title)

    def table(
        self, caption: str, headings: Sequence[object], caller: Callable[[], str], signed: bool = False
    ) -> Markup:
        self.tables.append(Table(self._section, caption, list(map(str, headings)), signed))
        head = Markup("").join(Markup('<th scope="col">{}</th>').format(heading) for heading in headings)
        inside = Markup("<caption><b>Table {}.</b> {}</caption><thead><tr>{}</tr></thead><tbody>{}</tbody>").format(
            len(self.tables), caption, head, caller()
        )
        return Markup('<div class="scroll"><table>{}</table></div>').format(inside)

    def row(self, name: str, *cells: Cell, lead: bool = False) -> Markup:
        table = self.tables[-1]
        table.rows.append((name, *cells))
        start = Markup('<tr class="lead">' if lead else "<tr>") + Markup("<th>{}</th>").format(name)
        return start + Markup("").join(_cell(cell, "+" if table.signed else "") for cell in cells) + Markup("</tr>")

    def figure(self, caption: str, caller: Callable[[], str]) -> Markup:
        self.figures.append(Figure(self._section, caption))
        below = Markup("<figcaption><b>Figure {}.</b> {}</figcaption>").format(len(self.figures), caption)
        return Markup("<figure>{}{}</figure>").format(caller(), below)

    def picture(self, content: bytes, description: str) -> Markup:
        self.figures[-1].pictures.append((content, description))
        return Markup('<img src="{}" alt="{}">').format(data_uri(content), description)


def _cell(cell: Cell, sign: str) -> Markup:
    match cell:
        case Estimate(value, low, high) if cell.defined:
            return Markup(f'<td>{value:{sign}.3f} <span class="range">({low:{sign}.3f}, {high:{sign}.3f})</span></td>')
        case Estimate():
            return Markup('<td class="undefined">undefined</td>')
        case MeanAndSD(mean, sd):
            return Markup(f"<td>{mean:.3f} ± {sd:.3f}</td>")
        case float():
            return Markup(f"<td>{cell:.3f}</td>")
    return Markup("<td>{}</td>").format(cell)


def data_uri(content: bytes) -> str:
    kind = "webp" if content.startswith(b"RIFF") else "svg+xml"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
