"""A study's material for a paper: each figure and table of its report as a file, and a methods text."""

import math
import re

from raamil.stats.intervals import Estimate
from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import Drawing
from search.reporting.exhibits import Cell, Exhibits, Figure, MeanAndSD, Table
from search.reporting.methods import methods_paragraphs
from search.reporting.model_card import model_card
from search.reporting.rendering import as_text
from search.reporting.study_results import StudyResults


def bundle_files(results: StudyResults, exhibits: Exhibits) -> dict[str, bytes]:
    """The figures and tables have the numbers that they have in the report."""
    files, captions = dict[str, bytes](), []

    def add(title: str, exhibit: Figure | Table, contents: dict[str, bytes]) -> None:
        files.update(contents)
        captions.append(f"{title}. {exhibit.section.title}. {exhibit.caption}\n{', '.join(contents)}\n")

    for number, figure in enumerate(exhibits.figures, 1):
        add(f"Figure {number}", figure, _figure_files(f"figure-{number:02d}{_where(figure)}", figure))
    for number, table in enumerate(exhibits.tables, 1):
        name = f"table-{number:02d}{_where(table)}-{_slug(table.caption.partition('. ')[0])}.csv"
        add(f"Table {number}", table, {name: _csv(table)})
    for look in results.looks:
        files[f"predictions-look-{look.stored.look.number}.csv"] = look.assessment.table.to_csv()
    if results.development:
        files["predictions-development.csv"] = results.development.table.to_csv()
    texts = {
        "captions.txt": "\n".join(captions),
        "methods.md": "\n\n".join(map(as_text, methods_paragraphs(results))) + "\n",
        "model-card.md": model_card(results),
    }
    return files | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def _where(exhibit: Figure | Table) -> str:
    return "-external" if exhibit.section.external else ""


def _figure_files(stem: str, figure: Figure) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for number, (content, description) in enumerate(figure.pictures, 1):
        part = f"{stem}-{number:02d}" if len(figure.pictures) > 1 else stem
        name = f"{part}-{_slug(description)}"
        assert isinstance(content, Drawing)
        files |= {f"{name}.svg": bytes(content), f"{name}.png": content.png()}
    return files


def _csv(table: Table) -> bytes:
    """A figure with its interval becomes three columns of numbers."""
    first = table.rows[0] if table.rows else table.headings
    header = [heading + ending for heading, cell in zip(table.headings, first, strict=True) for ending in _parts(cell)]
    return csv_bytes(header, ([part for cell in row for part in _parts(cell).values()] for row in table.rows))


def _parts(cell: Cell) -> dict[str, object]:
    """By what each adds to the column's heading."""
    parts: dict[str, Cell] = {"": cell}
    if isinstance(cell, Estimate):
        parts = {"": cell.value, " low": cell.low, " high": cell.high}
    elif isinstance(cell, MeanAndSD):
        parts = {"": cell.mean, " SD": cell.sd}
    return {ending: _rounded(part) if isinstance(part, float) else part for ending, part in parts.items()}


def _rounded(value: float) -> float | str:
    return "" if math.isnan(value) else round(float(value), 3)


def _slug(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower())[:6])
