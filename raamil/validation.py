"""Checking a value that a user gave, with pydantic, and saying in our own words what it must be."""

from functools import cache
from typing import Annotated, Any

from pydantic import AllowInfNan, BeforeValidator, TypeAdapter, ValidationError

from raamil.errors import InputError


def _number_only(value: Any) -> Any:
    if isinstance(value, bool | str | bytes):
        raise ValueError("a number")
    return value


Number = Annotated[float, AllowInfNan(False), BeforeValidator(_number_only)]
Whole = Annotated[int, BeforeValidator(_number_only)]

_RULES = {
    "bool_type": "True or False",
    "finite_number": "a number",
    "float_type": "a number",
    "greater_than_equal": "{ge:,} or more",
    "int_from_float": "a whole number",
    "int_parsing_size": "a smaller number",
    "int_type": "a whole number",
    "less_than_equal": "at most {le:,}",
    "literal_error": "one of {expected}",
    "path_type": "a path",
    "string_type": "text",
    "value_error": "{error}",
}
"""By pydantic's type of error."""


def validated(kind: Any, value: Any, title: str, rule: str | None = None) -> Any:
    """``value`` as the annotation ``kind`` has it. The error states ``rule``, or else the bound that was broken."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        (first, *_) = error.errors()
        rule = rule or _RULES.get(first["type"], "valid").format(**first.get("ctx", {}))
        raise InputError(f"{title} must be {rule}, not {value!r}.") from None


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)
