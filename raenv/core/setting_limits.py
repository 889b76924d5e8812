"""A setting's allowed range and choices, and error messages for pydantic's validation errors."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import pydantic
from pydantic.fields import FieldInfo

from raenv.utils.errors import UsageError, make_lookup_error

_MAX_VALUE_LENGTH = 80


def _iter_type_nodes(hint: object) -> Iterator[Any]:
    """Yield the field or type `hint`, and every type and constraint nested in it."""
    yield hint
    children = (hint.annotation, *hint.metadata) if isinstance(hint, FieldInfo) else get_args(hint)
    for node in children:
        yield from _iter_type_nodes(node)


def get_choices(field: FieldInfo) -> list[str]:
    """Return the literal values that `field` accepts."""
    literals = [node for node in _iter_type_nodes(field) if get_origin(node) is Literal]
    return [name for literal in literals for name in get_args(literal)]


def format_bounds(field: FieldInfo) -> str:
    """Return the numeric range of `field`, such as "0 to 1", or "" if it has none."""
    low, high = (
        [getattr(node, end) for node in _iter_type_nodes(field) if hasattr(node, end)]
        for end in ("ge", "le")
    )
    return f"{low[0]:,.10g} to {high[0]:,.10g}" if low else ""


def convert_validation_error(
    error: pydantic.ValidationError, field: FieldInfo, value: object
) -> UsageError:
    """Convert the first failed setting in `error`, with its `field` and `value`, to a UsageError.

    A union type yields one pydantic error for each of its members.
    """
    name = str(error.errors()[0]["loc"][0])
    text = repr(value)
    if len(text) > _MAX_VALUE_LENGTH:
        text = f"{text[: _MAX_VALUE_LENGTH - 3]}..."
    details = [detail for detail in error.errors() if detail["loc"][0] == name]
    for detail in details:
        if detail["type"] in ("greater_than_equal", "less_than_equal"):
            return UsageError(f"{name}={text} is out of range: {format_bounds(field)}.")
        if detail["type"] == "literal_error" and isinstance(detail["input"], str):
            return make_lookup_error(name, detail["input"], get_choices(field))
    reasons = dict.fromkeys(detail["msg"].removeprefix("Value error, ") for detail in details)
    return UsageError(f"{name}={text} is not valid: {'; or '.join(reasons).rstrip('.')}.")
