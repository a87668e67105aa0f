"""A study's material for a paper: each figure and table of its report as a file, and a methods text."""

import math
from collections.abc import Sequence

from raamil.stats.intervals import Estimate
from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import png
from search.reporting.exhibits import Cell, Exhibits, MeanAndSD
from search.reporting.methods import methods_paragraphs
from search.reporting.model_card import model_card
from search.reporting.rendering import as_text
from search.reporting.study_results import StudyResults


def bundle_files(results: StudyResults, exhibits: Exhibits) -> dict[str, bytes]:
    """The figures and tables have the numbers that they have in the report."""
    files: dict[str, bytes] = {}
    captions = []
    for number, figure in enumerate(exhibits.figures, 1):
        name = f"figure-{number:02d}-{figure.name}"
        drawn, svg = figure.content
        files |= {f"{name}.svg": svg, f"{name}.png": png(drawn)}
        captions.append(f"Figure {number}. {figure.caption}\n{name}.svg, {name}.png\n")
    for number, table in enumerate(exhibits.tables, 1):
        name = f"table-{number:02d}-{table.name}.csv"
        files[name] = _csv(*table.content)
        captions.append(f"Table {number}. {table.caption}\n{name}\n")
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


def _csv(headings: Sequence[str], *rows: Sequence[Cell]) -> bytes:
    """A figure with its interval becomes three columns of numbers."""
    first = zip(headings, rows[0], strict=True)
    header = [heading + ending for heading, cell in first for ending in _parts(cell)]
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
