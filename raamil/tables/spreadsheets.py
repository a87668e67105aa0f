"""CSV, TSV and XLSX files as people save them, to rows of text; and CSV that is safe to open."""

import codecs
import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from raamil.errors import InputError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u202a\u202c"))
_WINDOWS_ENCODINGS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950"]


@dataclass(frozen=True)
class Sheet:
    """One reading of a file: a workbook's sheet, or a text file under one separator."""

    name: str | None
    rows: list[tuple[int, list[str]]]
    """The rows that are not empty, with their numbers."""
    note: str | None = None
    """What had to be guessed."""
    fault: str | None = None
    """Why the rows stop early."""


def read_sheets(path: Path) -> Iterator[Sheet]:
    """Every plausible reading of the file. The caller takes the one whose header it knows."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or password-protected Excel file. Save it as plain XLSX or CSV.")
    if content.startswith(b"PK\x03\x04"):
        yield from _workbook(path, content)
        return
    text, note = decode(content)
    for separator in [mark for mark in ",;\t|:" if mark in text] or " ":
        yield _separated(text.rstrip("\x1a\x00"), separator, note)


def decode(content: bytes) -> tuple[str, str | None]:
    """A text file's characters, and a note if its encoding had to be guessed."""
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return content.decode("utf-32", "replace"), None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace"), None
    if content[:200].count(0) > len(content[:200]) // 8:
        little = content[1::2].count(0) > content[::2].count(0)
        return content.decode("utf-16-le" if little else "utf-16-be", "replace"), None
    try:
        return content.decode("utf-8-sig"), None
    except UnicodeDecodeError:
        encoding = "cp1252"
    # Detection is poor on short Western text, so it is kept for whole words of foreign bytes.
    if re.search(rb"[\x80-\xff]{3}", content):
        guess = from_bytes(content, cp_isolation=_WINDOWS_ENCODINGS).best()
        cyrillic = not re.search(rb"[\x80-\xa7\xa9-\xb7\xb9-\xbf]", content)
        encoding = guess.encoding if guess else "cp1251" if cyrillic else encoding
    note = f"is not UTF-8, and was read as {encoding}. If names look wrong, save it as CSV UTF-8."
    return content.decode(encoding, "replace"), note


def _separated(text: str, separator: str, note: str | None) -> Sheet:
    # Strict, so that a quote that is never closed cannot swallow the rows below it. Strictness also
    # refuses spaces after a closing quote, which are harmless.
    if separator not in " \t":
        text = re.sub(rf'(?<=[^"{re.escape(separator)}\s])" +(?={re.escape(separator)}|\r|\n|$)', '"', text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    rows, fault = [], None
    while True:
        number = reader.line_num + 1
        try:
            rows.append((number, [_cell(cell) for cell in next(reader)]))
        except StopIteration:
            return Sheet(None, [row for row in rows if any(row[1])], note, fault)
        except csv.Error as error:
            fault = fault or f"row {number}: its quotes do not pair up ({error}). Close or remove the quote."


def _workbook(path: Path, content: bytes) -> Iterator[Sheet]:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions that go unread.
            workbook, typed = (load_workbook(io.BytesIO(content), data_only=only) for only in (True, False))
    except Exception as error:  # Zip, XML and openpyxl's own errors all mean the same here.
        raise InputError(f"{path} is not a readable XLSX workbook ({error}). Save it again, or as CSV.") from None
    for sheet in sorted(workbook.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
        # The stored cells alone: iterating over rows would make a million of them for one formatted far below.
        # A formula that no spreadsheet has worked out yet stays the text that it is.
        cells = {}
        for place, written in typed[sheet.title]._cells.items():
            result = sheet.cell(*place)
            if text := _cell(written.value if result.value is None and result.data_type == "n" else result.value):
                cells[place] = text
        last_row, last_column = (max((place[axis] for place in cells), default=0) for axis in (0, 1))
        for merged in sheet.merged_cells.ranges:  # A cell merged down several rows speaks for them all.
            if text := cells.get((merged.min_row, merged.min_col), ""):
                cells |= {
                    (row, merged.min_col): text for row in range(merged.min_row, min(merged.max_row, last_row) + 1)
                }
        numbers = sorted({row for row, _ in cells})
        yield Sheet(sheet.title, [(n, [cells.get((n, c), "") for c in range(1, last_column + 1)]) for n in numbers])


def _cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None else unicodedata.normalize("NFC", str(value)).translate(_INVISIBLE).strip()
    if forced := re.fullmatch(r'="([^"]*)"', text):  # How exports keep Excel from eating leading zeros.
        return forced[1]
    return unescape(text)


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8 CSV in which users' text stays text."""
    buffer = io.StringIO()
    for row in (header, *rows):
        csv.writer(buffer).writerow([escape(cell) if isinstance(cell, str) else cell for cell in row])
    return buffer.getvalue().encode("utf-8", "backslashreplace")
