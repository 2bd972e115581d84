"""Stored things as rows of plain JSON. Instants are ISO 8601, in UTC."""

import json
from contextlib import suppress
from typing import Any

from haspassed import host
from haspassed.deadlines import describe
from haspassed.masking import printable
from haspassed.recurrence import format_instant
from haspassed.stores.records import Entry, Failure, RunRecord, Wait

Row = dict[str, Any]


def instant(seconds: float | None) -> str | None:
    return None if seconds is None else format_instant(int(seconds))


def run_row(run: RunRecord) -> Row:
    times = {"instant": instant(run.instant), "began": instant(run.began)}
    return run._asdict() | times | {"error": run.error and _shown(run.error)}


def key_row(name: str, key: str, entry: Entry, *, is_event: bool = False) -> Row:
    why, payload = f"{'published' if is_event else 'started'} at {instant(entry.started)}", entry.payload
    with suppress(Exception):  # a row that cannot be read is still shown, as its failure says why
        why += "" if entry.terms is None or is_event else f" to fire {describe(entry.terms)}"
        payload = payload and json.loads(payload)
    if entry.failure and not entry.failure.attempts and not is_event:
        why += f"; fired at {instant(entry.failure.instant)}"
    return {
        "name": name,
        "key": key,
        "due": instant(entry.started if is_event else entry.due),
        "why": why,
        "group": entry.group,
        "payload": payload,
        "failure": failure_row(entry.failure),
    }


def failure_row(failure: Failure | None) -> Row | None:
    if failure is None or not failure.attempts:
        return None
    given_up = failure.wait == Wait.GIVEN_UP
    return {
        "instant": instant(failure.instant),
        "attempts": failure.attempts,
        "retry_at": None if given_up else instant(failure.retry_at or host.now()),
        "error": _shown(failure.error),
        "given_up": given_up,
        "expected": failure.wait in (Wait.LADDER, Wait.GIVEN_UP),
    }


def _shown(error: str) -> str:
    """A row that 0.1 wrote may hold a password."""
    return printable(error, keep_lines=True)
