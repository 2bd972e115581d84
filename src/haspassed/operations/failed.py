"""Finding failed work, and retrying or skipping it."""

from collections.abc import Callable, Mapping

from haspassed.operations.acting import OperatorView, Seen, as_seen
from haspassed.stores.records import NEVER, Range, State, WorkRow
from haspassed.subscriber.handlers import Handler, TickHandler
from haspassed.subscriber.keys.firings import is_running, successor_of, with_extra_attempt
from haspassed.subscriber.ticks.rows import after_tick, next_tick, tick_row
from haspassed.subscriber.view import View

AT_ONCE = 5000
STATES: tuple[State, ...] = "deferred", "delayed", "given_up"

Failed = Mapping[str, Seen]  # by key


def find(handler: Handler, key: str | None, most: int, view: View) -> Failed:
    """Return a handler's first `most` failed rows, or only that of `key`."""
    name, rows = handler.name, list[WorkRow]()
    if isinstance(handler, TickHandler):
        if key is not None:
            raise ValueError(f"{name!r} is a tick handler, which has no keys")
        rows = [row for row in view.ticks[name] if row.attempts][:1]
    elif key is not None:
        rows = list(view.tx.find([(name, key)]).values())
    else:
        ranges = [Range(name, state) for state in STATES]
        while pages := [page for page in view.tx.scan(ranges, "due", min(most, AT_ONCE)) if page]:
            rows += (row for page in pages for row in page)
            ranges = [
                Range(name, page[-1].state, page[-1].due, page[-1].key) for page in pages if most == NEVER
            ]
    first = sorted((row for row in rows if row.attempts), key=lambda row: (row.due, row.key))[:most]
    return {row.key: as_seen(row) for row in first}


def why_none(handler: Handler, key: str | None) -> str:
    if handler.kind == "key":
        return f"countdown {handler.name!r} has no failed key{'s' if key is None else f' {key!r}'}"
    which = "" if key is None else f" {key!r}: `inspect` shows each one's key, as SOURCE/ID"
    return f"handler {handler.name!r} has no failed {'event' if handler.kind == 'event' else 'work'}{which}"


def retry(handler: Handler, failed: Failed, view: OperatorView) -> int:
    """Make failed work due now, and return how many rows changed."""

    def again(row: WorkRow) -> WorkRow:
        if row.name in view.paused_names and row.kind != "extra":
            raise ValueError(f"{row.name!r} is paused, and retries nothing: resume it first")
        if (row.state, row.retry_at_ms) == ("deferred", 0):
            return row  # a retry has been requested already
        if row.state == "paused":
            raise ValueError(f"key {row.key!r} of {row.name!r} is paused: resume it, or fire it")
        row = with_extra_attempt(row, view.now)
        return row.changed(state="deferred", at=min(row.at, view.now), retry_at_ms=0)

    return _change(view, handler, failed, again, "retried")


def skip(handler: Handler, failed: Failed, view: OperatorView) -> int:
    """Count failed work as done without running it, and return how many rows changed."""

    def skipped(row: WorkRow) -> WorkRow | None:
        if not isinstance(handler, TickHandler):
            return successor_of(row, view.calendars([row])) if row.kind == "key" else None
        tick = next_tick(row, timetable := view.timetable(handler), row.due if handler.only_latest else None)
        if tick:
            return after_tick(row, tick, timetable)
        return tick_row(row.name, view.position(handler)) if row.kind == "tick" else None

    return _change(view, handler, failed, skipped, "skipped")


def _change(
    view: OperatorView,
    handler: Handler,
    failed: Failed,
    rule: Callable[[WorkRow], WorkRow | None],
    status: str,
) -> int:
    """Apply `rule` to failed work, skipping rows that are running or have changed since they were found."""
    found = view.tx.find([(handler.name, key) for key in failed], None if handler.kind == "tick" else "wait")
    rows = [
        row
        for row in found.values()
        if row.attempts and as_seen(row) == failed[row.key] and not is_running(row, view.live_claims)
    ]
    done = view.tx.replace([(row, new) for row in rows if (new := rule(row)) is not row])
    view.tx.wake([row.subject for row in rows])
    view.record_each([row for row in rows if row.named in done], status)
    return len(done)
