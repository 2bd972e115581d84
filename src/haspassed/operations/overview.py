"""The state of every handler at a glance."""

from itertools import islice

from haspassed.operations import failed as failed_work
from haspassed.operations.rows import Row, failure_row, instant, key_row, shown_subject, unsent_row
from haspassed.recurrence import FIRST_INSTANT
from haspassed.stores.records import NEVER, Range
from haspassed.subscriber.events.sender import has_no_receiver
from haspassed.subscriber.handlers import OUTBOX, TickHandler
from haspassed.subscriber.ticks.rows import extra_of
from haspassed.subscriber.view import View, WorkStats

FAILED_KEYS_SHOWN = 20
BLOCKED_SHOWN = 20
EXTRAS_COUNTED = 10_000


def overview(view: View, most: int = NEVER) -> Row:
    """Return the state of all handlers. Each count stops at about `most`."""
    declared, tx, handlers, stats = view.declared, view.tx, view.declared.handlers, view.stats(most)

    def timing(name: str) -> Row:
        return {
            "next_due": instant(stats[name].next_due),
            "lag_seconds": stats[name].lag_seconds,
            "paused_since": instant(view.control(name).paused),
            "last_success": instant(stats[name].last_success),
        }

    def of_ticks(handler: TickHandler) -> Row:
        name, versions = handler.name, view.control(handler.name).versions
        position, failed = (
            view.positions.get(name),
            next((row for row in view.ticks[name] if row.attempts), None),
        )
        declaration = versions[-1].declaration if versions else handler.schedule.declaration
        return {
            "name": name,
            "declaration": declaration.recurrence,
            "every": declaration.every,
            "position": instant(position.through if position else None),
            **timing(name),
            "ahead_seconds": view.seconds_ahead(handler),
            "extra_runs": extra_runs(view, handler),
            "failure": failed and failure_row(failed),
        }

    def counts(name: str, *fields: str) -> Row:
        return {"name": name, **{field: getattr(stats.get(name, WorkStats()), field) for field in fields}}

    events = [*handlers.event_names, *({OUTBOX} & stats.keys())]
    with_failures = [
        name
        for name in (*handlers.countdown_names, *handlers.event_names)
        if stats[name].failing or stats[name].given_up
    ]
    failed = tx.scan(
        [Range(name, state) for name in with_failures for state in failed_work.STATES],
        "due",
        FAILED_KEYS_SHOWN,
    )
    refused = [row for row in tx.outbox(0) if not has_no_receiver(row)]
    blocked = [each for each in tx.blocked(view.ranks, "", BLOCKED_SHOWN + 1) if each.by_name is not None]
    return {
        "subscriber": declared.subscriber,
        "moved_to": view.moved_to or None,
        "workers": view.live_workers,
        "simulated": view.simulated,
        "reached": instant(view.reached),
        "lag_seconds": None if view.reached is None else max(0, view.now - view.reached),
        "handlers": [of_ticks(handler) for handler in handlers.ticks],
        "countdowns": [
            counts(name, "live", "overdue", "failing", "given_up", "paused") | timing(name)
            for name in handlers.countdown_names
        ],
        "counters": [counts(name, "live") for name in declared.counters],
        "events": [counts(name, "live", "failing") | timing(name) for name in events],
        "events_set_aside": tx.count_set_aside(most),
        "events_with_no_receiver": view.with_no_receiver(most),
        "failed_keys": [
            *(key_row(row) for rows in failed for row in rows),
            *map(unsent_row, refused[:FAILED_KEYS_SHOWN]),
        ],
        "blocked": [
            {
                "name": each.name,
                "key": each.key,
                "subject": shown_subject(each.subject),
                "waits_for": {"name": each.by_name, "key": each.by_key},
            }
            for each in blocked[:BLOCKED_SHOWN]
        ],
        "more_blocked": len(blocked) > BLOCKED_SHOWN,
        "waiting": [
            {
                "name": each.handler,
                "due": instant(each.at),
                "waits_for": each.waits_for or None,
                "done_before": instant(None if each.done_before == FIRST_INSTANT else each.done_before),
            }
            for each in view.waits()
        ],
        "publishers_behind": {name: instant(since) for name, since in view.peers.behind.items()},
        "undeclared": view.undeclared,
        "undeclared_state": [
            {
                "name": name,
                "keys": stats.get(name, WorkStats()).live,
                "position": instant(view.positions[name].through if name in view.positions else None),
            }
            for name in view.undeclared
        ],
    }


def extra_runs(view: View, handler: TickHandler, most: int = EXTRAS_COUNTED) -> int:
    """Return how many triggered or rerun ticks have yet to run."""
    timetable, rows = view.timetable(handler), view.ticks[handler.name]
    left = (1 for row in rows if row.kind == "extra" for _ in extra_of(row).ticks(timetable))
    try:
        return sum(islice(left, most))
    except Exception:  # from its calendar; the run that hits the error will report it
        return sum(row.kind == "extra" for row in rows)
