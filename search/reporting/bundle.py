"""A study's material for a paper: each figure and table of its report as a file, and a methods paragraph.

The figures and tables are read from the report itself, so the two have the same ones under the same numbers.
"""

import base64
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from raamil.tables.spreadsheets import csv_bytes
from search.figures.style import Drawing
from search.reporting.methods import methods_paragraph
from search.reporting.model_card import as_text, model_card
from search.reporting.page import Report
from search.reporting.rendering import data_uri
from search.reporting.study_results import StudyResults

_NUMBER = r"([+-]?\d+\.\d+)"
_PARTS = {rf"{_NUMBER} \({_NUMBER}, {_NUMBER}\)": ("", " low", " high"), rf"{_NUMBER} ± {_NUMBER}": ("", " SD")}


@dataclass
class _Item:
    """A numbered table or figure."""

    kind: str
    section: str
    caption: str = ""
    rows: list[list[str]] = field(default_factory=list)
    pictures: list[tuple[str, str]] = field(default_factory=list)
    """Each one's address and description."""


class _Contents(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.items: list[_Item] = []
        self._section = self._text = ""
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("h2", "caption", "figcaption", "th", "td"):
            self._text = ""
        elif tag in ("table", "figure"):
            self.items.append(_Item(tag, self._section))
        elif tag == "tr":
            self.items[-1].rows.append([])
        elif tag == "img":
            given = dict(attrs)
            self.items[-1].pictures.append((given["src"] or "", given["alt"] or ""))

    def handle_data(self, data: str) -> None:
        self._text += data

    def handle_endtag(self, tag: str) -> None:
        if tag == "h2":
            self._section = " ".join(self._text.split())
        elif tag in ("caption", "figcaption"):
            self.items[-1].caption = " ".join(self._text.split())
        elif tag in ("th", "td"):
            self.items[-1].rows[-1].append(" ".join(self._text.split()))


def bundle_files(results: StudyResults, report: Report) -> dict[str, bytes]:
    items = _Contents(report.page.decode()).items
    drawings = {data_uri(drawing): drawing for drawing in report.drawings}
    files, captions = dict[str, bytes](), []
    for kind in ("figure", "table"):
        for number, item in enumerate((item for item in items if item.kind == kind), 1):
            stem = f"{kind}-{number:02d}"
            own = _table_file(stem, item) if kind == "table" else _figure_files(stem, item, drawings)
            files |= own
            captions.append(f"{kind.capitalize()} {number}. {item.section}. {item.caption}\n{', '.join(own)}\n")
    for result in results.looks:
        files[f"predictions-look-{result.stored.look.number}.csv"] = result.assessment.table.to_csv()
    if results.development:
        files["predictions-development.csv"] = results.development.table.to_csv()
    texts = {
        "captions.txt": "\n".join(captions),
        "methods.md": as_text(methods_paragraph(results)) + "\n",
        "model-card.md": model_card(results),
    }
    return files | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def _figure_files(stem: str, item: _Item, drawings: dict[str, Drawing]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for number, (address, description) in enumerate(item.pictures, 1):
        name = "-".join([stem, *[f"{number:02d}"] * (len(item.pictures) > 1), _slug(description)])
        if drawing := drawings.get(address):
            files |= {f"{name}.svg": bytes(drawing), f"{name}.png": drawing.png()}
        else:  # A photograph.
            files[f"{name}.jpg"] = base64.b64decode(address.partition(",")[2])
    return files


def _table_file(stem: str, item: _Item) -> dict[str, bytes]:
    """A figure with its interval becomes three columns of numbers."""
    header, columns = [], []
    for title, *cells in zip(*item.rows, strict=True):
        pattern = next((each for each in _PARTS if any(re.fullmatch(each, cell) for cell in cells)), None)
        if pattern is None:
            header.append(title)
            columns.append([float(cell) if re.fullmatch(rf"(?=[+-]){_NUMBER}", cell) else cell for cell in cells])
            continue
        matches = [re.fullmatch(pattern, cell) for cell in cells]
        for group, suffix in enumerate(_PARTS[pattern], 1):
            header.append(title + suffix)
            columns.append([float(match[group]) if match else "" for match in matches])
    return {f"{stem}-{_slug(item.caption.partition('. ')[0])}.csv": csv_bytes(header, zip(*columns, strict=True))}


def _slug(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower())[:6])
