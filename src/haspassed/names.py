"""Checks on the names that users choose or pick from a list."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

LONGEST_NAME = 100
LONGEST_TEXT = 255
NAME_PATTERN = rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{LONGEST_NAME - 1}}}"

# Every subscriber that this process has named. AMQP cannot list queues, so tests find theirs by these.
SUBSCRIBERS: set[str] = set()


def check_name(what: str, text: str) -> str:
    """A name that is safe in a queue name, a routing key and a permission pattern."""
    name = text.strip()
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f"{what} {text[:LONGEST_NAME]!r} is not a usable name: start with a letter or a digit, "
            f"and use up to {LONGEST_NAME} letters, digits, '-', '_' and '.'"
        )
    return name


def register_subscriber(text: str) -> str:
    name = check_name("subscriber", text)
    SUBSCRIBERS.add(name)
    return name


def check_text(what: str, text: str) -> str:
    """Text that every store keeps exactly as it is given."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}: wrap it in str()")
    if not 0 < len(text) <= LONGEST_TEXT:
        raise ValueError(f"{what} has {len(text)} characters: it needs 1 to {LONGEST_TEXT}")
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{what} {text!r} holds a NUL or a lone surrogate, which a database cannot store")
    return text


def as_list(given: Any) -> list[Any]:
    """Return an argument that is one value or several as a list. A str is one value."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def is_local(broker: str) -> bool:
    return broker.strip().lower().startswith("local:")


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known word, or else all of them."""
    choices = list(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"use one of {', '.join(choices)}" if choices else "there are none"
