"""Turning stored records into plain JSON rows. Instants are ISO 8601, in UTC."""

import json
from contextlib import suppress
from typing import Any

from haspassed import host
from haspassed.deadlines import describe
from haspassed.masking import printable
from haspassed.recurrence import format_instant
from haspassed.stores.records import NEVER, OutboxRow, WorkRow
from haspassed.subscriber.forecast import Upcoming
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.history import Entry
from haspassed.subscriber.keys.firings import instant_of

Row = dict[str, Any]


def instant(seconds: float | None) -> str | None:
    return None if seconds is None else format_instant(int(seconds))


def shown_subject(subject: str) -> str:
    kind, _, text = subject.partition(":")
    return text if kind == "key" else f"({kind} {text})"


def run_row(entry: Entry) -> Row:
    return {
        "name": entry.name,
        "number": entry._place[1],
        "key": entry.key,
        "group": entry.group,
        "id": entry.id,
        "size": entry.size,
        "instant": instant(entry.at.timestamp()),
        "attempt": entry.attempt,
        "began": instant(entry.began.timestamp()),
        "status": entry.status,
        "duration": None if entry.duration is None else entry.duration.total_seconds(),
        "error": entry.error,
        "by": entry.by,
    }


def upcoming_row(each: Upcoming) -> Row:
    at = instant(each.at.timestamp())
    return {"at": at, "name": each.name, "key": each.key, "group": each.group, "state": each.state}


def key_row(row: WorkRow) -> Row:
    why, payload = (
        f"{'published' if row.kind == 'event' else 'started'} at {instant(row.started)}",
        row.payload,
    )
    with suppress(Exception):  # a row that cannot be read is still shown, as its failure says why
        why += "" if row.terms is None else f" to fire {describe(row.terms)}"
        payload = payload and json.loads(payload)
    if row.kind == "event" and row.subject.startswith("key:"):
        why += f" about {shown_subject(row.subject)}"
    if row.state == "postponed":
        why += f"; postponed until {instant(row.at)}, by {'Later' if row.tried else 'during='}"
    if row.fired_at is not None and not row.attempts:
        why += f"; fired at {instant(row.fired_at)}"
    return {
        "name": row.name,
        "key": row.key,
        "due": instant(None if row.due == NEVER else row.due),
        "why": why,
        "group": row.group_name,
        "payload": payload,
        "failure": failure_row(row),
    }


def unsent_row(event: OutboxRow) -> Row:
    at = event.published_at
    row = WorkRow(OUTBOX, event.event_id, "event", "", 0, 0, at, at, at, "deferred", payload=event.body)
    return key_row(row._replace(attempts=event.attempts, error=event.error))


def failure_row(row: WorkRow) -> Row | None:
    if not row.attempts:
        return None
    state, retry_at = row.state_before_pause or row.state, (row.retry_at_ms or 0) // 1000 or host.now()
    return {
        "instant": instant(instant_of(row)),
        "attempts": row.attempts,
        "retry_at": None if state == "given_up" else instant(retry_at),
        "error": printable(row.error or "", keep_lines=True),  # a row that 0.1 wrote may hold a password
        "given_up": state == "given_up",
        "expected": state in ("delayed", "given_up"),
    }
