"""What reporting knows of each kind of outcome: a module here and a file in ``templates``, named as the kind is.

The module has:

- ``NAMES``, for each figure and for the scout's ``loss``; ``HEADINGS``, for the figures of a look's tables;
- ``headline`` and ``of_subgroup``, which choose the figures to show;
- ``described``, for the cohort's table, and ``verdict`` and ``TAKES_ANSWERS``, for the review page.

The top of ``classes.html`` says what a template has.
"""

from importlib import import_module
from types import ModuleType

from raamil.outcomes import AnyOutcome


def kind_of(outcome: AnyOutcome) -> ModuleType:
    return import_module(f"{__name__}.{outcome.kind}")
