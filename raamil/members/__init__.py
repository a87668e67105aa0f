"""The parts that a fold's model is made of. To add one, see ``member.py``."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raamil.members.member import Member
    from raamil.nn.settings import TrainingSettings

SEARCHED = "attention"
"""The member that each trial trains with its own settings."""
OWN_MODEL = "own_model"
"""The member that takes its place under ``--model FILE.py:CLASS``."""
CLINICAL = "clinical"
"""The member that a study has only if it has covariates."""


@cache
def members() -> "dict[str, type[Member]]":
    """Every member by name: the networks, and then the others, each in alphabetical order."""
    modules = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    base = import_module(f"{__name__}.member").Member
    kinds = {kind for module in modules for kind in vars(module).values() if isinstance(kind, type)}
    named: list[type[Member]] = [kind for kind in kinds if issubclass(kind, base) and "name" in vars(kind)]
    return {kind.name: kind for kind in sorted(named, key=lambda kind: (not kind.is_network, kind.name))}


def member_for(name: str, settings: "TrainingSettings") -> "type[Member]":
    """The member that stands under this name in a model with these settings."""
    return members()[OWN_MODEL if name == SEARCHED and settings.own_model else name]
