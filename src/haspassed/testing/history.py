"""What has run under a fake clock."""

from dataclasses import dataclass
from datetime import datetime

from haspassed.masking import printable, shown_error
from haspassed.recurrence import format_instant, to_datetime, to_seconds
from haspassed.stores.records import SUCCESSFUL
from haspassed.subscriber.worker.attempt import Attempt

LONGEST_HISTORY = 100_000


@dataclass(frozen=True, slots=True)
class Ran:
    """One call of a handler. A batch has one for each of its keys."""

    at: datetime
    """The instant that the work was due at, in UTC."""
    subscriber: str
    handler: str
    key: str | None
    """A countdown's key or an event's subject, or else None."""
    attempt: int
    error: str | None
    """None if it succeeded."""

    def __str__(self) -> str:
        key = "" if self.key is None else f" {self.key!r}"
        attempt = f", attempt {self.attempt}" if self.attempt > 1 else ""
        error = "" if self.error is None else f": {self.error}"
        when = format_instant(to_seconds(self.at))
        return printable(f"{when} {self.subscriber}/{self.handler}{key}{attempt}{error}")


def ran_in(attempt: Attempt) -> list[Ran]:
    """Work that was only moved or postponed has not run."""
    work, status = attempt.work, attempt.status
    error = None if status == SUCCESSFUL else shown_error(attempt.error)[:200] if attempt.error else status
    return [
        Ran(
            to_datetime(row.due),
            attempt.run.subscriber,
            row.name,
            row.key if row.kind == "key" else work.subject,
            row.attempts + 1,
            error,
        )
        for row in (work.rows if status else ())
    ]
