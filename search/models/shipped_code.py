"""The copy of ``raamil`` that a registered model carries, and the packages that it needs.

Python keeps one module of each name, so a copy named ``raamil`` would lose to whichever release the process had
imported already. The copy is named after its content instead, and its imports are rewritten to match.
"""

import ast
import re
import sys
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


@cache
def requirements(user_source: str) -> list[str]:
    """The packages that raamil, the entry file or a user's model imports, pinned as installed."""
    sources = [path.read_text("utf-8") for path in (ENTRY_FILE, *_PACKAGE.rglob("*.py"))]
    ours = set().union(*map(_imported, sources)) - {"numba"}  # Only training needs it.
    names = {name for each in ours for name in _DISTRIBUTIONS.get(each, [each.replace("_", "-")])}
    if theirs := _imported(user_source) - ours:
        providers = packages_distributions()  # It lists every installed file, which is slow.
        names |= {min(providers[each], key=len).lower() for each in theirs if each in providers}
    # No index has a build such as 2.9.1+cpu under that name.
    return sorted(f"{name}=={version(name).partition('+')[0]}" for name in names)


def _imported(source: str) -> set[str]:
    """The packages that are imported anywhere in it, apart from raamil and Python's own."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(str(node.module))
    return {name.partition(".")[0] for name in names} - {"raamil", *sys.stdlib_module_names}
