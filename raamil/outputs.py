"""The one writer of what a user asks for by name. It never replaces a file that is not its own, and writes whole."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raamil.errors import InputError, listed
from raamil.files import draft_beside, make_folder, take_over_mode, write_atomically

_START_BYTES = 2**16
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
_UNFINISHED = ".raamil-unfinished"


@dataclass(frozen=True)
class Kind:
    """A kind of output, and how one that raamil wrote begins."""

    name: str
    start: bytes

    def wrote(self, path: Path) -> bool:
        try:
            if not path.is_file():
                return False
            with path.open("rb") as file:
                return re.match(self.start, file.read(_START_BYTES), re.DOTALL) is not None
        except OSError:
            return False


_CELL = rb'(?:%b[^,"\r\n]*|"%b(?:[^"]|"")*")'
PREDICTIONS = Kind(  # A table to which someone has added a column is theirs.
    "table of predictions",
    rb"patient_id,label,prediction(?:,%b)+,agreement,images,trained_on(?:,(?:status|coverage|covariate_notes|risk|refer|%b))*\r\n"
    % (_CELL % (b"p_", b"p_"), _CELL % (b"calibrated_", b"calibrated_")),
)
REPORT = Kind("report", rb'\s*<!DOCTYPE html>.*<section id="summary">.*Research software, not a medical device')
REVIEW = Kind("review page", rb"\s*<!DOCTYPE html>.*?<title>Patients to review: ")
PICTURE = Kind("picture", rb"\x89PNG.{0,4000}?tEXtSoftware\0raamil")
REGIONS_TABLE = Kind(
    "table of regions", rb"region,image,left,top,right,bottom,attention(?:,(?:row|column|member|class|evidence))*\r\n"
)


class Writer:
    """``stores`` are raamil's own files and folders, in which nothing is written. ``inputs`` are the command's."""

    def __init__(self, stores: Iterable[Path] = (), inputs: Iterable[Path] = ()) -> None:
        self._stores = [path.resolve() for path in stores]
        self._inputs = {path.resolve() for path in inputs}

    def check_file(self, flag: str, path: Path, kind: Kind) -> Path:
        """Refuse before the work what ``file`` would refuse after it. Gives the place that a link leads to."""
        real = self.check_place(flag, path)
        if real.exists() and not (real.is_file() and (real.stat().st_size == 0 or kind.wrote(real))):
            raise InputError(
                f"{flag} {path} exists, and is no {kind.name} that raamil wrote, so it is not replaced: "
                "it could be a label table or a specimen. Give another name, or delete it yourself."
            )
        return real

    def file(self, flag: str, path: Path, kind: Kind, content: bytes) -> None:
        write_atomically(self.check_file(flag, path, kind), content)

    def check_folder(self, flag: str, path: Path, kinds: Sequence[Kind] = ()) -> Path:
        """The same for ``folder``. It must be new, or hold nothing but raamil's earlier output of these kinds."""
        real = self.check_place(flag, path)
        if real.exists() and not real.is_dir():
            raise InputError(f"{flag} {path} is a file, and a folder is needed. Give another name.")
        entries = [] if not real.exists() or (real / _UNFINISHED).exists() else sorted(real.iterdir())
        others = [e.name for e in entries if e.name not in _LITTER and not any(kind.wrote(e) for kind in kinds)]
        if others:
            raise InputError(
                f"{path} is not an empty folder, and nothing of yours is overwritten: it holds {listed(others, 3)}. "
                f"Give another {flag}."
            )
        return real

    def files(self, flag: str, path: Path, contents: Mapping[str, bytes], kinds: Sequence[Kind] = ()) -> None:
        """Make ``path`` a folder of just these files."""

        def fill(draft: Path) -> None:
            make_folder(draft)
            for name, content in contents.items():
                write_atomically(draft / name, content)

        self.folder(flag, path, fill, kinds)

    def folder(self, flag: str, path: Path, fill: Callable[[Path], object], kinds: Sequence[Kind] = ()) -> None:
        """``fill`` makes a draft of the folder, which then takes its place."""
        real = self.check_folder(flag, path, kinds)
        make_folder(real.parent)
        # These must stay the folders that they are, so their draft is inside them and is moved up.
        stays = real.is_mount() or real == Path.cwd() or not os.access(real.parent, os.W_OK)
        draft = real / _UNFINISHED if stays else draft_beside(real)
        if stays:
            _empty(real)
        try:
            fill(draft)
            if stays:
                for entry in draft.iterdir():
                    entry.rename(real / entry.name)
            else:
                take_over_mode(draft, real)
                _empty(real)
                draft.replace(real)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def check_place(self, flag: str, path: Path) -> Path:
        """Refuse a place in which nothing may be written."""
        real = Path(os.path.realpath(path))
        if any(real.is_relative_to(store) or _is_journal(real, store) for store in self._stores):
            raise InputError(
                f"{flag} {path} is a part of raamil's own store of studies or its cache. Give another name."
            )
        if real in self._inputs:
            raise InputError(f"{flag} {path} is one of this command's inputs, which would be lost. Give another name.")
        folder = next(
            parent for parent in (real, *real.parents) if parent.exists() and (parent != real or real.is_dir())
        )
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{flag} {path} cannot be written. Give a name in a folder of yours.")
        return real


def _is_journal(path: Path, database: Path) -> bool:
    return any(path.is_relative_to(f"{database}-{ending}") for ending in ("journal", "wal", "shm"))


def _empty(folder: Path) -> None:
    for entry in folder.iterdir() if folder.exists() else ():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
