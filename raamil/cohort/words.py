"""The words in a header or a file's name, and the sides of a split that people name with them."""

import re
from functools import lru_cache

from raamil.cohort.patients import DEVELOPMENT, HOLDOUT

VALIDATION = "validation"
"""Part of development where there is a test set too. Alone, it is what many clinical papers call their test set."""

_SIDES = {
    **dict.fromkeys(
        ["development", "dev", "train", "training", "trainval", "cv", "discovery", "derivation"], DEVELOPMENT
    ),
    **dict.fromkeys(["holdout", "test", "testing"], HOLDOUT),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "tune", "tuning", "replication"], VALIDATION),
}
_FILLERS = {
    "set", "sets", "data", "dataset", "cohort", "split", "part", "group", "subset", "images", "image", "img", "imgs",
    "slides", "wsi", "wsis", "features", "feats", "files", "patients", "cases", "samples", "tiles", "patches",
    "internal", "external", "ext", "independent", "final", "official", "public", "private", "is", "in", "for", "flag",
}  # fmt: skip
_GLUED = re.compile(r"(is)?(test|train|val|valid|holdout)(set|data|images)?")


def words_in(text: str) -> list[str]:
    """In lower case, however they are joined: ``TestA`` and ``test_a`` both give test and a."""
    text = re.sub(r"(?i)h[eo]ld[-_ ]?out", " holdout ", text)
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", text)]


def sides_in(text: str) -> set[str]:
    """The sides that any of a text's words name."""
    return {_SIDES[word] for word in _unglued(text) if word in _SIDES}


@lru_cache(maxsize=4096)
def side_named(text: str) -> str | None:
    """The side that a name such as ``Training`` or ``test_images`` stands for. ``HPV test`` stands for none."""
    words, sides = _unglued(text), sides_in(text)
    if not all(word in _SIDES or word in _FILLERS or word.isdigit() or len(word) == 1 for word in words):
        return None
    if sides == {VALIDATION} and not {"external", "ext", "independent"}.isdisjoint(words):
        return HOLDOUT
    if sides == {DEVELOPMENT, VALIDATION}:
        return DEVELOPMENT
    return sides.pop() if len(sides) == 1 else None


def _unglued(text: str) -> list[str]:
    return [match[2] if (match := _GLUED.fullmatch(word)) else word for word in words_in(text)]
