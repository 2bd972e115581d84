"""The events that services send to each other, as CloudEvents 1.0 in structured mode."""

import json
import re
from base64 import b64decode
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Literal
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field
from pydantic_core import PydanticSerializationError, from_json, to_json
from typing_extensions import TypeVar

from haspassed.events.data import check_data
from haspassed.events.encoding import LARGEST_MESSAGE, VERSION, BadMessage, Encoded, validate
from haspassed.names import NAME_PATTERN, check_name
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT

LONGEST_ID = 200
NO_RECEIVER = "no receiver has asked for them"  # why events are not sent yet
_Text = Annotated[str, Field(min_length=1, max_length=LONGEST_ID, pattern=r"^[^\x00-\x1f]+$")]
# Some publishers send a number here. An event is not refused for its subject.
_Subject = Annotated[
    str | None, BeforeValidator(lambda each: str(each) if isinstance(each, str | int) else None)
]
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
# Nor is it refused for its trace.
_Traceparent = Annotated[
    str | None, BeforeValidator(lambda each: each if _TRACEPARENT.fullmatch(str(each)) else None)
]

_Data = TypeVar("_Data", covariant=True, default=Any)


@dataclass(frozen=True)
class Event(Generic[_Data]):
    """Something has happened in a service."""

    id: str
    """The same on every delivery and attempt. It is unique only for its source."""
    type: str
    source: str
    """The name of the subscriber that published it."""
    time: datetime
    """Its publisher's `now()`, in UTC."""
    data: _Data = None  # type: ignore[assignment]
    subject: str | None = None
    """What it is about, such as a customer's id. Work of one subject runs in order."""

    @property
    def idempotency_key(self) -> str:
        """For another system: the source and the id, which together name this event."""
        return f"{quote(self.source, safe='')}/{self.id}"


class Envelope(BaseModel):
    """An event from one service to others."""

    specversion: Literal["1.0"]
    id: _Text = Field(description="Unique for its source, and the same when the event is sent again.")
    source: _Text = Field(description="The name of the service that published it.")
    type: str = Field(pattern=f"^{NAME_PATTERN}$", description="Also the routing key.")
    time: AwareDatetime | None = Field(default=None, description="When it happened; else, when it arrives.")
    subject: _Subject = Field(
        default=None, description="What it is about. Work of one subject runs in order."
    )
    datacontenttype: str | None = None
    traceparent: _Traceparent = Field(default=None, description="The publisher's span, in W3C Trace Context.")
    haspassedversion: int = Field(
        default=1, ge=1, le=VERSION, description="The version of the format. Do not act on a later one."
    )
    haspassedsimulated: bool = Field(default=False, description="True when `time` is a fake clock's.")
    haspasseddepth: int = Field(default=0, ge=0, description="Under a fake clock: how many events led to it.")
    haspassedchain: str = Field(default="", description="Their distinct sources, with commas between them.")
    data: Any = Field(default=None, description="Any JSON.")
    data_base64: str | None = Field(default=None, description="In place of `data`: its JSON, in Base64.")

    @property
    def publisher(self) -> str:
        return quote(self.source, safe="")[: 3 * LONGEST_ID]

    @property
    def key(self) -> str:
        """An id is unique only together with its source."""
        return f"{self.publisher}/{self.id}"

    @property
    def services(self) -> list[str]:
        """Those whose events led to this one, and its own source."""
        return sorted({*filter(None, self.haspassedchain.split(",")), self.source})

    def event(self, arrived: datetime) -> Event:
        return Event(
            self.id, self.type, self.source, (self.time or arrived).astimezone(UTC), self.data, self.subject
        )


def encode_event(
    event: Event, *, simulated: bool = False, cause: Envelope | None = None, traceparent: str | None = None
) -> Encoded:
    """What no receiver would take is refused here, where its publisher can see why."""
    check_data(f"the data of {event.type!r}", event.data, LARGEST_MESSAGE)
    try:
        data = from_json(to_json(event.data), allow_inf_nan=False)
    except (PydanticSerializationError, ValueError) as error:
        raise ValueError(f"the data of {event.type!r} must be JSON or a pydantic model: {error}") from None
    fields: dict[str, Any] = {
        "specversion": "1.0",
        "id": event.id,
        "source": event.source,
        "type": event.type,
    }
    fields |= {"time": event.time, "datacontenttype": "application/json"}
    if event.subject is not None:
        fields["subject"] = event.subject
    if traceparent:
        fields["traceparent"] = traceparent
    if simulated:
        fields["haspassedsimulated"] = True
        if cause:
            fields |= {"haspasseddepth": cause.haspasseddepth + 1, "haspassedchain": ",".join(cause.services)}
    body = to_json(fields | {"data": data})
    if len(body) > LARGEST_MESSAGE:
        raise ValueError(
            f"event {event.type!r} is {len(body)} bytes of JSON, and the limit is {LARGEST_MESSAGE}: "
            "send an id, and let the receiver fetch the rest"
        )
    decode_event(body)
    return Encoded(event.id, event.type, body)


def decode_event(body: bytes) -> Envelope:
    """The event in some bytes, or BadMessage. Unknown fields are ignored."""
    if len(body) > LARGEST_MESSAGE:
        raise BadMessage("oversized", f"it has {len(body)} bytes, and the limit is {LARGEST_MESSAGE}")
    envelope = validate(Envelope, body.removeprefix(b"\xef\xbb\xbf"))
    if envelope.time and not FIRST_INSTANT <= envelope.time.timestamp() <= LAST_INSTANT:
        raise BadMessage("malformed", "its time is outside the years 1900 to 2199")
    if envelope.data_base64 and envelope.data is None:
        try:
            text = b64decode(envelope.data_base64).decode("utf-8-sig")
            envelope.data = from_json(text, allow_inf_nan=False)
        except ValueError:
            raise BadMessage("malformed", "its data_base64 is not JSON in Base64") from None
    return envelope


def describe_refused(body: bytes, error: BadMessage) -> str:
    """JSON that any store takes, with as much of the message as an event may have."""
    return json.dumps({"why": str(error), "body": body[:LARGEST_MESSAGE].decode(errors="backslashreplace")})


def check_event_type(text: str) -> str:
    """With no `*` or `#` in it, a type binds only itself."""
    if not isinstance(text, str):
        raise TypeError(f'an event\'s type is text, as in "policy-expired", and not {type(text).__name__}')
    return check_name("event type", text)
