"""What payloads and events' data are checked for before they are turned into JSON."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

from pydantic import BaseModel

DEEPEST = 200  # a worker reads it back further down the stack than it is written
# Far more than any message may have. The exact size is checked later, once it is cheap to work out.
_MOST_PARTS = 500_000


def check_data(what: str, value: object, limit: int, *, typed: bool = False) -> None:
    """Refuse what would take for ever to write, and keys that would come back as others.

    A type says how to read its keys back. So does a pydantic model or a dataclass, for those inside it.
    """
    level, parts = [(value, typed)], 0
    for _ in range(DEEPEST + 1):
        inner: list[tuple[object, bool]] = []
        for each, has_a_type in level:
            if isinstance(each, Iterator):
                raise TypeError(f"{what} holds a {type(each).__name__}, which may never end: give a list")
            if is_model := isinstance(each, BaseModel):
                each = vars(each) | (each.model_extra or {})
            elif is_model := dataclasses.is_dataclass(type(each)):
                each = {field.name: getattr(each, field.name) for field in dataclasses.fields(each)}  # type: ignore[arg-type]
            if not isinstance(each, Collection):
                continue
            if (parts := parts + len(each)) > _MOST_PARTS:
                raise ValueError(f"{what} is far over the limit of {limit} bytes of JSON: give an id instead")
            if isinstance(each, Mapping):
                for key in () if has_a_type else each:
                    _check_key(what, key)
                inner += ((item, has_a_type or is_model) for pair in each.items() for item in pair)
            elif not isinstance(each, str | bytes | bytearray):
                inner += ((item, has_a_type) for item in each)
        if not (level := inner):
            return
    raise ValueError(f"{what} must be JSON that is nested {DEEPEST} deep at most: flatten it")


def _check_key(what: str, key: object) -> None:
    if not isinstance(key, str):
        raise TypeError(
            f"{what} has the key {key!r:.60}, which would come back from JSON as text: use str keys, or a "
            "type that declares them (payload_type= for a countdown, a pydantic model for an event)"
        )
