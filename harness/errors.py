"""The one error that users see, and helpers that word it."""

import difflib
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class UserError(Exception):
    """A fault in the user's files or settings. The message names the cause and the remedy."""


class NotFinite(UserError):
    """A model's output is NaN or infinite."""


def format_list(things: Iterable[object], most: int = 5) -> str:
    """List the first few things, and count the rest."""
    names = [str(thing) for thing in things]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def repeated(values: Iterable[T]) -> list[T]:
    """The values that occur more than once, in the order of their first occurrence."""
    return [value for value, occurrences in Counter(values).items() if occurrences > 1]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest choice. Empty if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def plural(noun: str) -> str:
    """The English plural of a noun, which may be a user's column name such as `species` or `colony`."""
    if noun.endswith(("ss", "us", "x", "ch", "sh")):
        return f"{noun}es"
    if noun.endswith("s"):
        return noun
    if noun.endswith("y") and not noun.endswith(("ay", "ey", "oy", "uy")):
        return f"{noun[:-1]}ies"
    return f"{noun}s"


def count(number: int, noun: str) -> str:
    """`1 image`, `2 images`, `3 classes`."""
    return f"{number:,} {noun if number == 1 else plural(noun)}"


def as_switch(key: str, value: object) -> bool:
    """Read a boolean setting. Hydra passes `no` and `off` as text, which Python would count as true."""
    if isinstance(value, str) and value.lower() in SWITCH_WORDS:
        return SWITCH_WORDS[value.lower()]
    require_choice(key, value, [True, False])
    return bool(value)


def require_whole(key: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise UserError(f"{key}={value} must be a whole number, {least} or more.")


def require_between(key: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise UserError(f"{key}={value} must be a number from {low:g} to {high:g}.")


def require_choice(key: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise UserError(f"{key}={value} is not known. Choose from: {format_list(choices, 20)}.")
