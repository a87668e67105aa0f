"""The words with which people name the sides of a split."""

import re
from functools import lru_cache

from raamil.cohort.patients import DEVELOPMENT, HOLDOUT
from raamil.tables.values import words_in

VALIDATION = "validation"
"""Part of development where there is a test set too. Alone, it is what many clinical papers call their test set."""

_SIDES = {
    **dict.fromkeys(["development", "dev", "train", "training", "trainval"], DEVELOPMENT),
    **dict.fromkeys(["learn", "learning", "discovery", "derivation"], DEVELOPMENT),
    **dict.fromkeys(["holdout", "test", "testing"], HOLDOUT),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "tune", "tuning", "replication"], VALIDATION),
}
_FILLERS = {
    "set", "sets", "data", "dataset", "cohort", "split", "part", "group", "subset", "images", "image", "img", "imgs",
    "slides", "wsi", "wsis", "features", "feats", "files", "patients", "cases", "samples", "tiles", "patches",
    "internal", "external", "ext", "independent", "final", "official", "public", "private", "is", "in", "for", "flag",
    "used",
}  # fmt: skip
_GLUED = re.compile(r"(is)?(test|train|val|valid|holdout)(set|data|images)?")


@lru_cache(maxsize=4096)
def side_named(text: str) -> str | None:
    """The side that a whole name, such as ``Training`` or ``TestA``, stands for. ``p16 test`` stands for none."""
    words = words_in(re.sub(r"(?i)h[eo]ld[-_ ]?out", " holdout ", text))
    words = [match[2] if (match := _GLUED.fullmatch(word)) else word for word in words]
    named = [word for word in words if word not in _FILLERS]
    while named and (named[-1].isdigit() or len(named[-1]) == 1):
        named.pop()
    sides = {_SIDES.get(word) for word in named}
    if sides == {VALIDATION} and not {"external", "ext", "independent"}.isdisjoint(words):
        return HOLDOUT
    if sides == {DEVELOPMENT, VALIDATION}:
        return DEVELOPMENT
    return sides.pop() if len(sides) == 1 else None
