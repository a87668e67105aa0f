"""XLSX, XLS and ODS workbooks to text, in a process of their own.

calamine holds a sheet as one dense array, and aborts its process if that cannot be had. A single stray
value in the last row and column asks for 500 GB. So this file is run as a script, under limits.
"""

import io
import json
import subprocess
import sys
from contextlib import suppress
from typing import Any

MAX_MEMORY = 2**30
MAX_SECONDS = 15
_STRAY = "a stray value far outside the table can do that"

Rows = list[tuple[int, list[str]]]
"""The rows that are not empty, with their numbers."""


def read_workbook(content: bytes) -> list[tuple[str, Rows]]:
    """Each sheet's name and rows, the hidden sheets last. A ``ValueError`` says why there are none."""
    child = subprocess.run([sys.executable, "-P", __file__], input=content, capture_output=True, check=False)
    if child.returncode != 0:
        raise ValueError(f"it takes over {MAX_MEMORY >> 30} GB or {MAX_SECONDS} seconds, or is damaged; {_STRAY}")
    answer = json.loads(child.stdout)
    if isinstance(answer, str):
        raise ValueError(f"{answer}; {_STRAY}" if "Cell limit" in answer else answer)
    return answer


def cell_text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _rows(sheet: Any) -> Rows:
    if sheet.start is None:
        return []
    rows = {}
    for index, cells in enumerate(sheet.iter_rows()):
        if cells.count("") < len(cells):
            rows[index] = [cell_text(cell) for cell in cells]
    # A cell merged down several rows speaks for them all.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        column = left - sheet.start[1]
        if top in rows and 0 <= column < len(rows[top]):
            for index in rows.keys() & range(top, min(bottom, sheet.end[0]) + 1):
                rows[index][column] = rows[top][column]
    return [(index + 1, cells) for index, cells in rows.items()]


def _main() -> None:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with suppress(ImportError, ValueError):  # Not every system has these limits.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        sheets.sort(key=lambda sheet: sheet.visible != SheetVisibleEnum.Visible)
        print(json.dumps([(sheet.name, _rows(workbook.get_sheet_by_name(sheet.name))) for sheet in sheets]))
    except CalamineError as error:
        print(json.dumps(str(error)))


if __name__ == "__main__":
    _main()
