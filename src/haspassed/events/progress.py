"""The progress report, by which a publisher tells its receivers how far it has got."""

import json
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from haspassed.events.encoding import LARGEST_MESSAGE, VERSION, BadMessage, Encoded, validate
from haspassed.names import NAME_PATTERN
from haspassed.recurrence import FIRST_INSTANT, LAST_INSTANT

REPORT = "haspassed:progress"  # no event's type has a colon

_Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]


class Sending(BaseModel):
    """The events that a service sent between two of its reports."""

    model_config = ConfigDict(frozen=True)

    serial: int = Field(description="Of the report that followed them.")
    earliest: AwareDatetime = Field(description="The earliest `time` among them.")


class Stage(BaseModel):
    """How far one service has got."""

    model_config = ConfigDict(frozen=True)

    subscriber: _Name = Field(description="The `source` of its events.")
    done_before: AwareDatetime = Field(
        description="Its work before this instant is done or has failed, and the broker has its events."
    )
    all_done_before: AwareDatetime | None = Field(
        default=None, description="The same, but failed work does not count as done. Null means no other."
    )
    serial: int = Field(default=0, description="Rises when anything else here changes.")
    sent: tuple[Sending, ...] = Field(default=(), description="Its latest sendings, the oldest first.")
    seen: dict[_Name, int] = Field(
        default={}, description="For each publisher that it waits for, the last sending that it has stored."
    )

    @property
    def last_sent(self) -> int:
        return self.sent[-1].serial if self.sent else 0


class Report(Stage):
    """A publisher tells its receivers how far it has got."""

    upstream: tuple[Stage, ...] = Field(
        default=(), description="The services that it waits for, and those that they wait for."
    )

    @property
    def stage(self) -> Stage:
        return Stage.model_construct(**{name: getattr(self, name) for name in Stage.model_fields})


class _Envelope(BaseModel):
    specversion: Literal["1.0"]
    type: Literal["haspassed:progress"]
    haspassedversion: int = Field(default=1, ge=1, le=VERSION)
    data: Report


def report_key(subscriber: str) -> str:
    return f"{REPORT}:{subscriber}"


def encode_report(report: Report, unique: str) -> Encoded:
    """In a system too large for one message, a receiver learns only of its own publishers."""
    event: dict[str, Any] = {"specversion": "1.0", "id": unique, "source": report.subscriber, "type": REPORT}
    event |= {"datacontenttype": "application/json", "data": report.model_dump(mode="json")}
    body = json.dumps(event, separators=(",", ":")).encode()
    if len(body) > LARGEST_MESSAGE and report.upstream:
        return encode_report(report.model_copy(update={"upstream": ()}), unique)
    return Encoded(unique, report_key(report.subscriber), body)


def decode_report(body: bytes) -> Report:
    """The report in some bytes, or BadMessage. Unknown fields are ignored."""
    if len(body) > LARGEST_MESSAGE:
        raise BadMessage("oversized", f"the limit is {LARGEST_MESSAGE} bytes")
    report = validate(_Envelope, body.removeprefix(b"\xef\xbb\xbf")).data
    for stage in report, *report.upstream:
        moments = stage.done_before, stage.all_done_before, *(each.earliest for each in stage.sent)
        if not all(FIRST_INSTANT <= each.timestamp() <= LAST_INSTANT + 1 for each in moments if each):
            raise BadMessage("malformed", "a progress report has an instant outside the years 1900 to 2199")
    return report
