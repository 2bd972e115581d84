"""Messages as CloudEvents 1.0 in structured mode, and back."""

import json
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.events.ticks import MODELS, Tick
from haspassed.masking import shortened
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT, format_instant, to_datetime, to_seconds

CONTENT_TYPE = "application/cloudevents+json"
SOURCE = "/haspassed"
VERSION = 1
LARGEST_MESSAGE = 64 * 1024
# AMQP gives an id and a routing key 255 bytes, and a tick's id has 32 besides its series and zone.
LONGEST_SERIES_AND_ZONE = 255 - 32
# Escaped, a character takes up to 12 bytes, and an answer over the limit would never be heard.
LONGEST_FAILURE = 5000
QUESTION = "time-has-reached"
ANSWER = "subscriber-has-finished"

_Model = TypeVar("_Model", bound=BaseModel)


class BadMessage(ValueError):
    """A message that is not to be acted on. `reason` is one word, such as "malformed"."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason} message: {detail}")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Encoded:
    id: str
    routing_key: str
    body: bytes


class _Versioned(BaseModel):
    haspassedversion: int = Field(default=1, ge=1)  # the first is written without it


class _Envelope(_Versioned):
    specversion: Literal["1.0"]
    id: str
    source: str
    type: str
    data: Any = None
    haspassedversion: int = Field(default=1, ge=1, le=VERSION)


def encode_tick(tick: Tick) -> Encoded:
    kind = f"{tick.series}-has-passed"
    return _encode(tick.id, kind, f"{kind}.{tick.zone}", tick)


def encode_question(question: TimeHasReached, unique: str) -> Encoded:
    return _encode(f"simulated/{QUESTION}/{unique}", QUESTION, QUESTION, question)


def encode_answer(answer: Finished, question_id: str, reply_to: str) -> Encoded:
    if answer.failure:
        answer = answer.model_copy(update={"failure": shortened(answer.failure, LONGEST_FAILURE)})
    prefix = question_id.encode(errors="replace")[:150].decode(errors="ignore")
    return _encode(f"{prefix}/{answer.subscriber}", ANSWER, reply_to, answer)


def _encode(event_id: str, kind: str, routing_key: str, model: BaseModel) -> Encoded:
    data = model.model_dump(mode="json")
    event = {"specversion": "1.0", "id": event_id, "source": SOURCE, "type": kind}
    if data.get("end"):
        event["time"] = data["end"]
    body = json.dumps({**event, "datacontenttype": "application/json", "data": data}, separators=(",", ":"))
    return Encoded(event_id, routing_key, body.encode())


def decode(body: bytes) -> Tick | TimeHasReached | Finished:
    """The message in some bytes, or BadMessage. Unknown fields are ignored."""
    if len(body) > LARGEST_MESSAGE:
        raise BadMessage("oversized", f"the limit is {LARGEST_MESSAGE} bytes")
    envelope = _open(body)
    series = envelope.type.removesuffix("-has-passed")
    if envelope.source != SOURCE or (series == envelope.type and series not in (QUESTION, ANSWER)):
        raise BadMessage("foreign", f"type {envelope.type[:80]!r} from {envelope.source[:80]!r}")
    data = json.dumps(envelope.data)
    if envelope.type == ANSWER:
        answer = validate(Finished, data)
        for moment in filter(None, [answer.reached, answer.next_due]):
            _check_covered(to_seconds(moment))
        return answer
    if envelope.type == QUESTION:
        question = validate(TimeHasReached, data)
        if question.end:
            _check_covered(to_seconds(question.end))
        return question
    tick = validate(MODELS.get(series, Tick), data)
    start, end = _check_covered(to_seconds(tick.start)), _check_covered(to_seconds(tick.end))
    if tick.series != series or start > end or tick.simulated != envelope.id.startswith("simulated/"):
        raise BadMessage("malformed", "its type, id and data contradict each other")
    if not (series and tick.zone and len(f"{series}{tick.zone}".encode()) <= LONGEST_SERIES_AND_ZONE):
        raise BadMessage("malformed", "its series or zone is empty, or too long for a routing key")
    next_end = tick.next_end and to_datetime(_check_covered(to_seconds(tick.next_end)))
    return tick.model_copy(
        update={"start": to_datetime(start), "end": to_datetime(end), "next_end": next_end}
    )


def _open(body: bytes) -> _Envelope:
    try:
        return validate(_Envelope, body)
    except BadMessage:
        # A later format may differ in any other field, so its version is the cause to name.
        if (version := validate(_Versioned, body).haspassedversion) > VERSION:
            detail = (
                f"haspassedversion is {str(version)[:20]}, and this reads up to {VERSION}: upgrade haspassed"
            )
            raise BadMessage("malformed", detail) from None
        raise


def validate(model: type[_Model], text: bytes | str) -> _Model:
    try:
        return model.model_validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadMessage("malformed", ": ".join([*map(str, first["loc"]), first["msg"]])) from None


def _check_covered(instant: int) -> int:
    if not FIRST_INSTANT <= instant <= LAST_INSTANT:
        covered = f"{format_instant(FIRST_INSTANT)} to {format_instant(LAST_INSTANT)}"
        raise BadMessage("malformed", f"an instant is outside {covered}")
    return instant
