"""Filling this package's templates. Whatever goes into one stays text."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template, select_autoescape

from raamil.features.view import describe_view
from search.command_text import command
from search.models.cv_summary import FIGURE_NAMES, interval, p_in_words
from search.models.registry import model_uri
from search.reporting import claims, classes, model_words
from search.reporting.exhibits import Exhibits, MeanAndSD, data_uri
from search.study.space import brief


class Wording:
    """A template's macros, as functions that give one line of plain text, which a page then escapes."""

    def __init__(self, template: str) -> None:
        self._template = template

    def __getitem__(self, name: str) -> Callable[..., str]:
        macro = getattr(text_template(self._template).module, name)
        return lambda *values, **named: " ".join(macro(*values, **named).split())


say = Wording("claims.txt")


def _environment() -> Environment:
    loader = PackageLoader("search.reporting")
    environment = Environment(
        loader=loader, autoescape=select_autoescape(), undefined=StrictUndefined, trim_blocks=True
    )
    filters = (data_uri, brief, describe_view, percent, interval, p_in_words, as_text, model_words.series)
    environment.filters |= {function.__name__: function for function in filters}
    functions = (command, model_uri, model_words.member_words, model_words.choices_made)
    environment.globals |= {function.__name__: function for function in functions}
    environment.globals |= {"claims": claims, "say": say, "classes": classes, "outcome": Wording("classes.txt")}
    environment.globals |= {"figure_names": FIGURE_NAMES, "mean_and_sd": MeanAndSD}
    return environment


@cache
def text_template(name: str) -> Template:
    return _environment().get_template(name)


def render(template: str, exhibits: Exhibits | None = None, **values: Any) -> bytes:
    """The page's tables and figures are added to ``exhibits``."""
    exhibits = exhibits or Exhibits()
    environment = _environment()
    environment.globals |= {name: getattr(exhibits, name) for name in ("section", "table", "row", "figure", "picture")}
    return environment.get_template(template).render(values).encode(errors="backslashreplace")


def percent(probability: float) -> str:
    """No model is sure enough for 0% or 100%."""
    return "<1%" if probability < 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"


def as_text(text: str) -> str:
    """Users' text, kept from being read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]$~|]|<(?! )|&(?=\S+;)|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
