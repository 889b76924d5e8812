"""The error for invalid user input, and validation helpers that raise it."""

import difflib
import re
from collections.abc import Iterable
from numbers import Real

_MAX_LISTED_CHOICES = 20
_MIN_SIMILARITY = 0.7


class UsageError(ValueError):
    """A setting, name, action, hook or file that raenv cannot use. The message says why."""


def make_lookup_error(category: str, name: object, valid_names: Iterable[str]) -> UsageError:
    """Return the error for an unknown `name` of a `category` such as "agent", with a suggestion."""
    choices = list(dict.fromkeys(valid_names))
    suggestion = find_nearest(str(name), choices)
    message = f"Unknown {category} {name!r}."
    if suggestion:
        message += f" Did you mean {suggestion!r}?"
    if choices and (not suggestion or len(choices) <= _MAX_LISTED_CHOICES):
        message += f" The choices are {', '.join(choices)}."
    return UsageError(message)


def find_nearest(query: str, choices: Iterable[str]) -> str | None:
    """Return the one of `choices` of which `query` is most likely a misspelling, or None."""
    query = query.lower()

    def compute_similarity(choice: str) -> float:
        return difflib.SequenceMatcher(None, choice.lower(), query).ratio()

    def is_abbreviation_of(choice: str) -> bool:
        return len(query) >= 3 and bool(re.search(rf"(^|[-_]){re.escape(query)}", choice.lower()))

    choices = list(choices)
    similar = [name for name in choices if compute_similarity(name) >= _MIN_SIMILARITY]
    expansions = filter(is_abbreviation_of, choices)
    with_fewest_words = min(expansions, key=lambda name: len(re.split("[-_]", name)), default=None)
    return max(similar, key=compute_similarity, default=with_fewest_words)


def validate_integer(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int in [`low`, `high`], or raise for the parameter `name`.

    Booleans are rejected.
    """
    index = getattr(value, "__index__", None)
    try:
        number = index() if index and not isinstance(value, bool) else None
    except TypeError:  # every array has `__index__`, even a non-scalar one
        number = None
    if number is None or not low <= number <= high:
        raise UsageError(f"{name}={value!r} must be an integer from {low:,} to {high:,}.")
    return number


def validate_number(name: str, value: object, low: float, high: float) -> float:
    """Return `value` as a float in [`low`, `high`], or raise for the parameter `name`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise UsageError(f"{name}={value!r} must be a number from {low:,.10g} to {high:,.10g}.")
    return float(value)
