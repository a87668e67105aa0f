"""The copy of ``raamil`` that a registered model carries, and the packages that it needs.

Python keeps one module of each name, so a copy named ``raamil`` would lose to whichever release the process had
imported already. The copy is named after its content instead, and its imports are rewritten to match.
"""

import ast
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path

import raamil
from raamil.files import fingerprint

ENTRY_FILE = Path(__file__).with_name("served_model.py")
_PACKAGE = Path(raamil.__file__).parent
_DISTRIBUTIONS = {
    "PIL": ["pillow"],
    "sklearn": ["scikit-learn"],
    "openslide": ["openslide-python", "openslide-bin"],
    "tifffile": ["tifffile", "imagecodecs"],
    "timm": ["timm", "torchvision"],
}
"""For packages that pip knows by another name, or that load a second one whose version decides pixels or tokens."""


def copy_library(parent: Path) -> Path:
    """Write the copy into ``parent``, and return its folder."""
    sources = {path.relative_to(_PACKAGE).as_posix(): path.read_text("utf-8") for path in _PACKAGE.rglob("*.py")}
    folder = parent / f"raamil_{fingerprint(sources)[:12]}"
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(_importing_from(folder.name, source), "utf-8")
    return folder


def write_entry_file(model: Path, package: str) -> None:
    """Give the model's folder an entry file that imports the copy named ``package``."""
    (model / ENTRY_FILE.name).write_text(_importing_from(package, ENTRY_FILE.read_text("utf-8")), "utf-8")


def _importing_from(package: str, source: str) -> str:
    """``source``, with ``package`` in the place of ``raamil`` in its imports."""
    source = re.sub(r"^(\s*)import raamil$", rf"\1import {package} as raamil", source, flags=re.MULTILINE)
    return re.sub(r"^(\s*from )raamil(?=[\w.]* import )", rf"\1{package}", source, flags=re.MULTILINE)


def requirements(user_source: str = "") -> list[str]:
    """Every package that the entry file imports, directly or through raamil, or that a user's own model does.

    Each is pinned as it is installed here.
    """
    ours = _packages(_reached_from(ENTRY_FILE))
    names = {name for module in ours for name in _DISTRIBUTIONS.get(module, [module.replace("_", "-")])}
    if theirs := _packages(_imports(user_source)) - ours:
        providers = packages_distributions()  # It lists every installed file, which takes half a second.
        names |= {min(providers[module], key=len).lower() for module in theirs if module in providers}
    # No index has a build such as 2.9.1+cpu under that name.
    return sorted(f"{name}=={version(name).partition('+')[0]}" for name in names)


def _packages(imported: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in imported} - {"raamil", *sys.stdlib_module_names}


@cache
def _reached_from(entry: Path) -> frozenset[str]:
    """The dotted names that are imported, wherever in a file, by ``entry`` and by all of raamil that it reaches."""
    reached: set[str] = set()
    unread = [entry, *_PACKAGE.glob("members/*.py")]  # The members are found by their folder.
    while unread:
        for name in _imports(unread.pop().read_text("utf-8")) - reached:
            reached.add(name)
            if name.startswith("raamil."):
                stem = _PACKAGE.joinpath(*name.split(".")[1:])
                unread += [file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()]
    return frozenset(reached)


def _imports(source: str) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names
