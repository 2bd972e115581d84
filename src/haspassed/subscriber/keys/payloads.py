"""A countdown's payloads, to JSON and back."""

import dataclasses
import json
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from haspassed.events.data import check_data

LARGEST_PAYLOAD = 64 * 1024
_NOT_BACK = "payload would not come back from JSON as it is: give each field an exact type, and no secret"


class Payloads:
    """Writes and reads payloads: plain JSON, or values of any type that pydantic supports."""

    def __init__(self, payload_type: Any = None) -> None:
        self._adapter = None if payload_type is None else TypeAdapter(payload_type)

    def write(self, payload: object) -> str | None:
        if payload is not None:
            check_data("payload", payload, LARGEST_PAYLOAD, typed=self._adapter is not None)
        text = _plain(payload) if self._adapter is None else _typed(self._adapter, payload)
        if text and (size := len(text.encode())) > LARGEST_PAYLOAD:
            raise ValueError(
                f"payload is {size} bytes of JSON, and the limit is {LARGEST_PAYLOAD}: store an id instead"
            )
        return text

    def read(self, text: str | None) -> Any:
        if self._adapter is None:
            return text and json.loads(text)
        try:
            return self._adapter.validate_json(text or "null")
        except ValidationError as error:
            raise ValueError(
                f"the stored payload no longer fits its type ({_problems(error)}): "
                "change the type to take it, or start the key again"
            ) from None


def _plain(payload: object) -> str | None:
    if payload is None:
        return None
    try:
        return json.dumps(payload, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"payload must be JSON, unless the countdown has a payload_type=: {error}"
        ) from None


def _typed(adapter: TypeAdapter[Any], payload: object) -> str:
    try:
        value = adapter.validate_python(payload)
        text = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
        back = adapter.validate_json(text)
    except ValidationError as error:
        raise ValueError(f"payload does not fit the countdown's payload_type: {_problems(error)}") from None
    except ValueError as error:
        raise ValueError(f"{_NOT_BACK} ({error})") from None
    if _comparable(value) != _comparable(back):
        raise ValueError(_NOT_BACK)
    return text.decode()


def _comparable(value: Any) -> object:
    """Return a form of the value that can be compared field by field.

    Datetimes are converted to UTC, because a time that a clock change repeats never equals one in another
    zone.
    """
    if isinstance(value, BaseModel):
        return type(value), _comparable(dict(value))
    if dataclasses.is_dataclass(value):
        return type(value), [_comparable(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return {_in_utc(key): _comparable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return isinstance(value, list), [_comparable(each) for each in value]
    return {_in_utc(each) for each in value} if isinstance(value, set | frozenset) else _in_utc(value)


def _in_utc(value: object) -> object:
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def _problems(error: ValidationError) -> str:
    found = [f"{'.'.join(map(str, each['loc'])) or error.title}: {each['msg']}" for each in error.errors()]
    return "; ".join(found[:5])
