"""Filling this package's HTML templates. Whatever goes into one stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raamil.features.view import describe_view
from search.reporting.exhibits import Exhibits, MeanAndSD, data_uri
from search.study.space import brief


def render(template: str, exhibits: Exhibits | None = None, **values: Any) -> bytes:
    """The page's tables and figures are added to ``exhibits``."""
    exhibits = exhibits or Exhibits()
    loader = PackageLoader("search.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"data_uri": data_uri, "brief": brief, "describe_view": describe_view, "percent": percent}
    environment.globals |= {name: getattr(exhibits, name) for name in ("section", "table", "row", "figure", "picture")}
    environment.globals["mean_and_sd"] = MeanAndSD
    return environment.get_template(template).render(values).encode(errors="backslashreplace")


def percent(probability: float) -> str:
    """No model is sure enough for 0% or 100%."""
    return "<1%" if probability < 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"
