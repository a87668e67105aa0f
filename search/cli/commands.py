"""What the commands share: their flags, their exit codes, and how they report a failure."""

import argparse
import gc
import logging
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from raamil.errors import InputError, MachineError, SearchFailed
from search.cli.interrupts import Interrupts
from search.redaction import redact_logs, redacted

if TYPE_CHECKING:
    from raamil.cohort.patients import Source

SOURCE_FLAGS = ("data", "labels", "id_column", "label_column", "id_pattern")
_STORE_LIBRARIES = {"mlflow", "optuna", "sqlalchemy", "sqlite3", "psycopg2", "requests", "urllib3"}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        # No abbreviations: a script that used one would break when a similar flag was added.
        super().__init__(prog=f"python -m search.{command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        super().error(redacted(message))

    def add_cohort_flags(self) -> None:
        add = self.add_argument_group("reading the cohort").add_argument
        add("--labels", type=path, metavar="FILE", help="the CSV, TSV or XLSX table (default: labels.* in the folder)")
        add("--id-column", metavar="NAME", help="the table's patient column, where its name is unusual")
        add("--label-column", metavar="NAME", help="the table's diagnosis column, likewise")
        add("--id-pattern", metavar="REGEX", help="take the patient from each file's name: the regex's first group")

    def add_device_flag(self) -> None:
        choices = ["auto", "cpu", "cuda", "mps"]
        self.add_argument("--device", choices=choices, default="auto", help="auto: CUDA if present, else the CPU")


def path(text: str) -> Path:
    return Path(text).expanduser()


def at_least(least: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be {least} or more, not {text}")
        return kind(text)

    return number


def check_output(file: Path | None) -> None:
    """Find out before the work, and not after it, that ``--out`` cannot be written."""
    if file is None:
        return
    folder = next(parent for parent in file.absolute().parents if parent.exists())
    if file.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"--out {file} cannot be written as a file. Give a file's name in a folder of yours.")


def source_of(arguments: argparse.Namespace) -> "Source":
    from raamil.cohort.patients import Source

    return Source(**{flag: getattr(arguments, flag) for flag in SOURCE_FLAGS})


def collect_garbage_rarely() -> None:
    """At Python's default, a sixth of the time to import torch and MLflow goes on finding no garbage."""
    gc.set_threshold(50_000)


def run_command(command: Callable[[], int | None]) -> NoReturn:
    """Exit with 0 when done, 2 for wrong input, 130 when interrupted, and 1 for anything else."""
    interrupts = Interrupts()
    collect_garbage_rarely()
    redact_logs()
    logging.getLogger("mlflow.store.db.utils").disabled = True  # It logs, with the SQL, each error that it then raises.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # Our own errors say the same, with the file's name.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = command() or 0
    except (KeyboardInterrupt, Exception) as error:
        # A library that is interrupted may raise some other error on its way out.
        stopped = (130, "Interrupted. The same command carries on from here.")
        code, message = stopped if interrupts.arrived else _explain(error)
        print(redacted(message), file=sys.stderr)
    if interrupts.arrived:
        # An interrupt inside a library's thread pool can leave a thread that Python's exit would wait for forever.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, InputError):
        return 2, f"Error: {error}"
    if isinstance(error, SearchFailed):
        return 1, f"Error: {error}"
    cause = " ".join(redacted(str(error)).partition("[SQL:")[0].split())[:600]
    resume = "Finished work is kept: when that is mended, run the same command again."
    if isinstance(error, MachineError):
        return 1, f"Error: {error}\n{resume}"
    if type(error).__module__.split(".")[0] in _STORE_LIBRARIES:
        advice = "Check that its server is running and that its disk has room."
        return 1, f"Error: the MLflow or Optuna store failed: {cause}\n{advice} {resume}"
    if isinstance(error, OSError):
        return 1, f"Error: {cause}\nCheck that the disk has room and may be written to. {resume}"
    return 1, "".join(traceback.format_exception(error))
