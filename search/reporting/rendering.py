"""Filling this package's templates. Whatever goes into one stays text."""

import re
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raamil.features.view import describe_view
from raamil.outcomes import AnyOutcome
from search.command_text import command
from search.models.cv_summary import interval, p_in_words
from search.models.registry import model_uri
from search.reporting import claims
from search.reporting.exhibits import data_uri
from search.reporting.kinds import kind_of
from search.reporting.model_words import choices_made, maps_note, member_words, percent, series
from search.reporting.study_results import LookResult, StudyResults
from search.study.space import brief, describe


class Wording:
    """A template's macros, as functions that give one line of plain text. One that it lacks says nothing."""

    def __init__(self, environment: Environment, template: str) -> None:
        self._environment = environment
        self._template = template

    def __getitem__(self, name: str) -> Callable[..., str]:
        macro = getattr(self._environment.get_template(self._template).module, name, None)
        return lambda *values, **named: " ".join(macro(*values, **named).split()) if macro else ""


def plain_text(outcome: AnyOutcome) -> Environment:
    return _plain_text(type(outcome), kind_of(outcome), f"{outcome.kind}.html")


@cache
def _plain_text(outcome: type[AnyOutcome], kind: ModuleType, template: str) -> Environment:
    """Its templates know the kind's module as ``kind``, its sentences as ``outcome``, and the others as ``say``."""
    environment = Environment(loader=PackageLoader("search.reporting"), undefined=StrictUndefined, trim_blocks=True)
    filters = (data_uri, brief, describe, describe_view, percent, interval, p_in_words, as_text, series)
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters["metric_name"] = kind.NAMES.__getitem__
    functions = (command, model_uri, choices_made, maps_note)
    environment.globals |= {function.__name__: function for function in functions}
    environment.globals["member_words"] = partial(member_words, kind=outcome)
    environment.globals |= {"claims": claims, "say": Wording(environment, "claims.txt")}
    environment.globals |= {"kind": kind, "kind_template": template, "outcome": Wording(environment, template)}
    return environment


@cache
def _escaping(environment: Environment) -> Environment:
    return environment.overlay(autoescape=True)


def render(template: str, outcome: AnyOutcome, **values: Any) -> bytes:
    """A page of HTML."""
    page = _escaping(plain_text(outcome)).get_template(template).render(values)
    return page.encode(errors="backslashreplace")


def wording(outcome: AnyOutcome) -> Wording:
    return Wording(plain_text(outcome), "claims.txt")


def terminal_summary(results: StudyResults, taken: LookResult | None) -> str:
    template = plain_text(results.study.plan.outcome).get_template("terminal.txt")
    return template.render(results=results, taken=taken).strip()


def as_text(text: str) -> str:
    """Users' text, kept from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]$~|]|<(?! )|&(?=\S+;)|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
