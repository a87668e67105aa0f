"""Finding the image files on disk, and grouping them under the names that a table may use."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from pathlib import Path, PureWindowsPath

from raamil.errors import InputError, listed
from raamil.images.decoding import SUFFIXES, UNSUPPORTED_SUFFIXES, WHOLE_SLIDE_SUFFIXES

_LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}
# Files that are plainly pictures are listed even where they cannot be read, so that the audit says so.
_PICTURES = SUFFIXES | WHOLE_SLIDE_SUFFIXES | UNSUPPORTED_SUFFIXES

Groups = dict[str, list[Path]]


def entries(folder: Path) -> list[Path]:
    """A folder's contents in order, without system litter."""
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}). Check the path.") from None
    return [path for path in found if not path.name.startswith((".", "~$")) and path.name.lower() not in _LITTER]


def is_picture(path: Path) -> bool:
    """A link to nowhere counts too: it may be a slide on a drive that is not mounted."""
    if path.suffix.lower() in _PICTURES:
        return not path.is_dir()
    return path.is_symlink() and not path.exists()


def pictures_below(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The pictures at any depth. Links are followed, except back up the tree."""
    if folder.resolve() in above:
        return []
    above |= {folder.resolve(), folder.resolve().parent}
    found = []
    for path in entries(folder):
        if path.is_dir():
            found += pictures_below(path, above)
        elif is_picture(path):
            found.append(path)
    return found


def image_root(data: Path) -> Path:
    """The ``images`` folder where there is one, and otherwise the cohort's folder."""
    return next((path for path in entries(data) if path.name.lower() == "images" and path.is_dir()), data)


def name_of(path: Path) -> str:
    """A file's name as a table would spell it: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", path.name.encode(errors="backslashreplace").decode())


def by_folder(root: Path) -> Groups:
    return {name_of(path): pictures_below(path) for path in entries(root) if path.is_dir()}


def one_level_down(root: Path) -> Groups:
    groups: Groups = defaultdict(list)
    for parent in filter(Path.is_dir, entries(root)):
        for name, paths in by_folder(image_root(parent)).items():
            groups[name] += paths
    return dict(groups)


def by_pattern(root: Path, pattern: str) -> tuple[Groups, list[str]]:
    """Group by the regex's ``patient`` group, first group or whole match in each file's name."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--id-pattern '{pattern}' is not a regular expression ({error}).") from None
    group = next((name for name in ("patient", "patient_id", "id") if name in regex.groupindex), None)
    groups: Groups = defaultdict(list)
    unmatched = []
    for path in pictures_below(root):
        match = regex.search(name_of(path)) or regex.search(Path(name_of(path)).stem)
        if match and (name := match[group or min(regex.groups, 1)]):
            groups[name].append(path)
        else:
            unmatched.append(path.name)
    advice = "Change the pattern, or move those files away."
    errors = [f"{root}: --id-pattern '{pattern}' finds no patient in {listed(unmatched)}. {advice}"]
    return dict(groups), errors if unmatched else []


class PathFinder:
    """Finds the file or folder that a table's path means, even if it was written on another computer."""

    def __init__(self, root: Path, bases: list[Path]) -> None:
        self.root, self._bases = root, bases

    @cached_property
    def _loose(self) -> dict[str, list[Path]]:
        """The pictures, by their paths in lower case, with and without the suffix."""
        found = defaultdict(list)
        for path in pictures_below(self.root):
            for form in (path, path.with_suffix("")):
                found[os.path.normpath(form).casefold()].append(path)
        return found

    def find(self, text: str, *owners: str) -> Path | None:
        """``owners`` are folders below the root to look in first."""
        written = PureWindowsPath(text)  # It takes both kinds of slash.
        tails = [written.as_posix()]
        if written.anchor:  # The cohort may have moved since: try ever shorter ends of the path.
            tails += ["/".join(written.parts[start:]) for start in range(1, len(written.parts))]
        for tail in tails:
            for base in [*(self.root / owner for owner in owners if owner), *self._bases]:
                if os.path.exists(base / tail):  # noqa: PTH110  (Path.exists raises on too long a name)
                    return base / tail
                if len(alike := self._loose.get(os.path.normpath(base / tail).casefold(), [])) == 1:
                    return alike[0]
        return None


class NameMatcher:
    """Matches a table's ids to names on disk, allowing for what spreadsheets and typists do to them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._alike = defaultdict(list)
        for name in sorted(self._names):
            self._alike[_loosely(name)].append(name)

    def fits(self, text: str) -> list[str]:
        """The name itself, or else every name that it may have been made from."""
        return [text] if text in self._names else self._alike.get(_loosely(text), [])


def _loosely(name: str) -> str:
    text = " ".join(name.split()).casefold()
    if number := re.fullmatch(r"'?([0-9]+)(?:[.,]0+)?", text):
        return str(Decimal(number[1]))
    return text.removesuffix(Path(text).suffix) if Path(text).suffix in WHOLE_SLIDE_SUFFIXES else text
