"""Filling this package's HTML templates. Whatever goes into one stays text."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raamil.features.view import describe_view
from search.figures.style import Drawing
from search.study.space import brief


def render(template: str, drawings: list[Drawing] | None = None, **values: Any) -> bytes:
    """The page's drawings are added to ``drawings``."""

    def embed(content: bytes) -> str:
        if drawings is not None and isinstance(content, Drawing):
            drawings.append(content)
        return data_uri(content)

    loader = PackageLoader("search.reporting")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"data_uri": embed, "brief": brief, "describe_view": describe_view, "percent": percent}
    return environment.get_template(template).render(values).encode(errors="backslashreplace")


def data_uri(content: bytes) -> str:
    kind = "jpeg" if content.startswith(b"\xff\xd8") else "svg+xml"
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def percent(probability: float) -> str:
    """No model is sure enough for 0% or 100%."""
    return "<1%" if probability < 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"
