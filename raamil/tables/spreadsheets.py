"""Text tables and workbooks as people save them, to rows of text; and CSV that is safe to open."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import chardetng_py

from raamil.errors import InputError
from raamil.tables.workbooks import cell_text, read_workbook

MAX_BYTES = 64 * 2**20
MAX_LINES = 2_000_000
"""Empty lines count too. Excel writes all of a sheet's 1,048,576 where they are formatted."""
MAX_LINE_LENGTH = 1_000_000
SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".dta"}
FOREIGN_SUFFIXES = {
    **dict.fromkeys([".sav", ".zsav", ".por"], "SPSS"),
    **dict.fromkeys([".sas7bdat", ".xpt"], "SAS"),
    **dict.fromkeys([".rds", ".rda", ".rdata"], "R"),
    **dict.fromkeys([".mdb", ".accdb"], "Access"),
    **dict.fromkeys([".parquet", ".feather"], "pandas"),
    ".numbers": "Numbers",
    ".jmp": "JMP",
    ".omv": "jamovi",
}
"""Tables that raamil does not read, and the program that saves each as CSV."""

_NOT_FETCHED = (b"version https://git-lfs", b"/annex/objects/")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u202a\u202c"))
# The detector uses the web's names, which stand for Windows' larger character sets.
_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950"}

NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    """One reading of a file: a workbook's sheet, or a text file under one separator."""

    name: str | None
    rows: Iterator[NumberedRow]
    """The rows that are not empty, read as they are asked for."""
    note: str | None = None
    """What had to be guessed."""
    faults: list[str] = field(default_factory=list)
    """Why rows that were asked for are missing."""


def read_sheets(path: Path, encoding: str | None = None) -> list[Sheet]:
    """Every plausible reading of the file. The caller takes the one whose header it knows."""
    if program := FOREIGN_SUFFIXES.get(path.suffix.lower()):
        raise InputError(f"{path} is a table in a format that raamil cannot read. Save it as CSV with {program}.")
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a link to {path.readlink()}, which does not exist. Fetch or copy that file.")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB. Keep only the columns and rows of this cohort.")
    if content.startswith(_NOT_FETCHED):
        raise InputError(f"{path} only stands for a file that was not fetched. Run git lfs pull, or git annex get.")
    if path.suffix.lower() == ".dta":
        return [Sheet(None, _cleaned(enumerate(_stata_rows(path, content), 1)))]
    if content.startswith(_WORKBOOK_STARTS):
        try:
            return [Sheet(name, _cleaned(rows)) for name, rows in read_workbook(content)]
        except ValueError as error:
            raise InputError(
                f"{path} is not a readable workbook ({error}). Save the table alone, with no password, as XLSX or CSV."
            ) from None
    try:
        text, note = decode(content, encoding)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read with --encoding {encoding} ({error}). "
            "Name its encoding as Python does, such as cp1250 or big5, or save it as CSV UTF-8."
        ) from None
    if max(text.count("\n"), text.count("\r")) > MAX_LINES or any(len(line) > MAX_LINE_LENGTH for line in _lines(text)):
        raise InputError(
            f"{path} has over {MAX_LINES:,} lines, or a line of over {MAX_LINE_LENGTH:,} characters. "
            "Keep only the columns and rows of this cohort."
        )
    sheets = []
    separators = [mark for mark in ",;\t|:" if mark in text]
    if not separators or '" "' in text:
        separators.append(" ")
    for separator in separators:
        faults: list[str] = []
        sheets.append(Sheet(None, _cleaned(_separated(text, separator, faults)), note, faults))
    return sheets


def _stata_rows(path: Path, content: bytes) -> list[list[str]]:
    """The header and the rows, with value labels in place of their numbers, and Stata's missing values as ``.a``."""
    import pandas as pd

    try:
        frame = pd.read_stata(io.BytesIO(content), convert_missing=True)
    except Exception as error:  # pandas raises many kinds of error on damaged data.
        raise InputError(f"{path} is not a readable Stata file ({error}). Save it as CSV with Stata.") from None
    return [list(map(cell_text, cells)) for cells in (frame.columns, *frame.itertuples(index=False))]


def decode(content: bytes, encoding: str | None = None) -> tuple[str, str | None]:
    """A text file's characters, and a note if its encoding had to be guessed. A byte-order mark always decides."""
    unicode_form = json.detect_encoding(content)
    if encoding is not None and unicode_form == "utf-8":
        return content.decode(encoding), None
    with suppress(UnicodeDecodeError):
        return content.decode(unicode_form, "strict" if unicode_form.startswith("utf-8") else "replace"), None
    guess = chardetng_py.detect(content)
    guess = _CODECS.get(guess, guess.replace("windows-", "cp"))
    note = f"is not Unicode, and was read as {guess}. If names look wrong, give --encoding, or save it as CSV UTF-8."
    return content.decode(guess, "replace"), note


def _lines(text: str) -> Iterator[str]:
    """One at a time: ``io.StringIO`` would copy the text for each separator, at four bytes a character."""
    return (match[0] for match in _LINE.finditer(text))


def _separated(text: str, separator: str, faults: list[str]) -> Iterator[NumberedRow]:
    text = text.rstrip("\x1a\x00")
    # Strict, so that a quote that is never closed cannot swallow the rows below it. Strictness also
    # refuses spaces after a closing quote, which are harmless.
    if separator not in " \t" and '" ' in text:
        text = re.sub(rf'(?<=[^"{re.escape(separator)}\s])" +(?={re.escape(separator)}|\r|\n|$)', '"', text)
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if not faults:
                faults.append(f"row {number}: its quotes do not pair up ({error}). Close or remove the quote.")


def _cleaned(rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
    for number, cells in rows:
        if any(cells):
            cleaned = [cell and _cell(cell) for cell in cells]
            if any(cleaned):
                yield number, cleaned


def _cell(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    text = text.strip("\0").strip()  # Fixed-width exports fill with NUL.
    if text.startswith('="') and re.fullmatch(r'="[^"]*"', text):  # How exports keep Excel from eating leading zeros.
        return text[2:-1]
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
