"""The one writer of what a user asks for by name. It writes whole, and never loses what someone else wrote.

Before a file takes its place, it gets a receipt: an empty file that is named by the hash of its flag, name and content.
A file that has a receipt is raamil's and unchanged, wherever its folder has moved since.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from raamil.errors import InputError, listed
from raamil.files import PRIVATE_FILE, cache_root, fingerprint, make_folder, write_atomically

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
_INNER_DRAFT = ".raamil.draft"
_UNKNOWN = "has been changed since raamil wrote it, or is from an earlier release, or is not raamil's"


class Writer:
    """``stores`` are raamil's own files and folders, in which nothing is written. ``inputs`` are the command's.

    Receipts are kept in the cache, and also in a ``workspace``, with which they then travel.
    """

    def __init__(self, stores: Iterable[Path] = (), inputs: Iterable[Path] = (), workspace: Path | None = None) -> None:
        self._stores = [path.resolve() for path in stores]
        self._inputs = {path.resolve() for path in inputs}
        self._receipt_folders = [cache_root() / "outputs-v1"]
        if workspace:
            self._receipt_folders.append(workspace / ".raamil" / "outputs-v1")

    def check_file(self, flag: str, path: Path) -> Path:
        """Refuse before the work what ``file`` would refuse after it. Gives the place that a link leads to."""
        real = self.check_place(flag, path)
        _remove(_draft_beside(real))
        is_empty = real.is_file() and real.stat().st_size == 0
        if real.exists() and not is_empty and not self._is_unchanged(flag, real):
            raise InputError(
                f"{flag} {path} exists, and is not replaced: it {_UNKNOWN}. "
                "Give another name, or move or delete it yourself."
            )
        return real

    def file(self, flag: str, path: Path, content: bytes) -> None:
        real = self.check_file(flag, path)
        self._keep(_receipt(flag, real.name, hashlib.sha256(content).hexdigest()))
        write_atomically(real, content, _draft_beside(real))

    def check_folder(self, flag: str, path: Path, *, replace: bool = False) -> Path:
        """The same for ``folder``. It must be new or empty, or with ``replace``, hold only unchanged output."""
        real = self.check_place(flag, path)
        _remove(_draft_beside(real))
        if real.exists() and not real.is_dir():
            raise InputError(f"{flag} {path} is a file, and a folder is needed. Give another name.")
        try:
            self._replaceable(flag, path, replace)
        except InputError:
            _remove(real / _INNER_DRAFT)
            raise
        return real

    def files(self, flag: str, path: Path, contents: Mapping[str, bytes], *, replace: bool = False) -> None:
        """Make ``path`` a folder of just these files."""

        def fill(draft: Path) -> None:
            make_folder(draft)
            for name, content in contents.items():
                write_atomically(draft / name, content)

        self.folder(flag, path, fill, replace=replace)

    def folder(self, flag: str, path: Path, fill: Callable[[Path], object], *, replace: bool = False) -> None:
        """``fill`` makes a draft, which becomes the folder if that is new, and is otherwise moved into it."""
        real = self.check_folder(flag, path, replace=replace)
        if (real / _INNER_DRAFT).exists():  # The draft goes last, since it marks the rest as unfinished.
            _remove(*self._replaceable(flag, path, replace), real / _INNER_DRAFT)
        make_folder(real.parent)
        draft = real / _INNER_DRAFT if real.exists() else _draft_beside(real)
        try:
            fill(draft)
            for file in filter(Path.is_file, draft.rglob("*")):
                self._keep(_receipt(_in_folder(flag), file.name, _digest(file)))
            earlier = self._replaceable(flag, path, replace)
        except BaseException:
            _remove(draft)
            raise
        if real.exists():
            _remove(*earlier)
            for entry in list(draft.iterdir()):
                entry.rename(real / entry.name)
            draft.rmdir()
        else:
            draft.rename(real)

    def check_place(self, flag: str, path: Path) -> Path:
        """Refuse a place in which nothing may be written."""
        real = Path(os.path.realpath(path))
        if any(real.is_relative_to(store) or _is_journal(real, store) for store in self._stores):
            raise InputError(
                f"{flag} {path} is a part of raamil's own store of studies or its cache. Give another name."
            )
        if real in self._inputs:
            raise InputError(f"{flag} {path} is one of this command's inputs, which would be lost. Give another name.")
        folder = real if real.is_dir() else next(parent for parent in real.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{flag} {path} cannot be written. Give a name in a folder of yours.")
        return real

    def _replaceable(self, flag: str, folder: Path, replace: bool) -> list[Path]:
        """What a folder holds, if all of it may go. What an unfinished write has moved in may go too."""
        entries = [entry for entry in _entries(folder) if entry.name != _INNER_DRAFT]
        refusal = f"{folder} is not an empty folder, and nothing of yours is overwritten"
        if entries and not replace and not (folder / _INNER_DRAFT).exists():
            names = listed([entry.name for entry in entries], 3)
            raise InputError(f"{refusal}: it holds {names}. Give another {flag}.")
        for entry in entries:
            if not self._is_unchanged_entry(flag, entry):
                raise InputError(
                    f"{refusal}: {entry.name} {_UNKNOWN}. Give another {flag}, or move or delete the files yourself."
                )
        return entries

    def _is_unchanged_entry(self, flag: str, entry: Path) -> bool:
        if entry.is_symlink():
            return False
        if entry.is_dir():
            inner = _entries(entry)
            return bool(inner) and all(self._is_unchanged_entry(flag, each) for each in inner)
        return self._is_unchanged(_in_folder(flag), entry)

    def _is_unchanged(self, flag: str, file: Path) -> bool:
        if not (file.is_file() and os.access(file, os.R_OK)):
            return False
        receipt = _receipt(flag, file.name, _digest(file))
        return any(os.access(folder / receipt, os.F_OK) for folder in self._receipt_folders)

    def _keep(self, receipt: str) -> None:
        for folder in self._receipt_folders:
            with suppress(OSError):  # The folder may be read-only. A missing receipt can only cause a refusal.
                make_folder(folder)
                (folder / receipt).touch(PRIVATE_FILE)


def _receipt(flag: str, name: str, digest: str) -> str:
    return fingerprint([flag, name, digest])


def _in_folder(flag: str) -> str:
    """Keeps one command's ``--out FILE`` from replacing a file in another's ``--out DIR``."""
    return f"{flag} DIR"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _draft_beside(path: Path) -> Path:
    """The name is the same in every run, so that the next one finds what a kill has left."""
    return path.parent / f".raamil-{fingerprint(path.name)}.draft"


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if entry.name not in _LITTER) if folder.exists() else []


def _is_journal(path: Path, database: Path) -> bool:
    return any(path.is_relative_to(f"{database}-{ending}") for ending in ("journal", "wal", "shm"))


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        elif path.exists():
            path.unlink()
