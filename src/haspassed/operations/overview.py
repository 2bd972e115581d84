"""The state of every handler at a glance. It counts all live keys.

Lag is how long the oldest owed work has waited. What is paused is not late.
"""

from itertools import islice

from haspassed.operations.rows import Row, failure_row, instant, key_row
from haspassed.operations.view import View
from haspassed.stores.records import TICK, Failure, Keyed, Tally, Wait
from haspassed.subscriber.failed_work import failed_keys
from haspassed.subscriber.handlers import EXTRA, OUTBOX, SET_ASIDE, TickHandler
from haspassed.subscriber.run_log import describe_error
from haspassed.subscriber.ticks.wrong_time import seconds_ahead

FAILED_KEYS_SHOWN = 20
EXTRAS_COUNTED = 10_000


def overview(view: View, tallies: dict[str, Tally] | None = None) -> Row:
    """Given `tallies`, it counts nothing itself."""
    declared, tx, handlers = view.declared, view.tx, view.declared.handlers
    tallies = tx.tally(view.now) if tallies is None else tallies
    successes = tx.last_runs([(name, TICK) for name in handlers.by_name])
    events = [*handlers.event_names, *({OUTBOX} & tallies.keys())]
    failed = {
        name: failed_keys(tx, name, FAILED_KEYS_SHOWN)
        for name in (*handlers.countdown_names, *events)
        if name in tallies and (tallies[name].failing or tallies[name].given_up)
    }

    def timing(name: str, due: float | None) -> Row:
        paused, success = view.control(name).paused, successes.get((name, TICK))
        return {
            "next_due": instant(due),
            "lag_seconds": 0 if due is None or paused is not None else max(0, view.now - int(due)),
            "paused_since": instant(paused),
            "last_success": instant(success and success.began + (success.duration or 0)),
        }

    def of_ticks(handler: TickHandler) -> Row:
        name, timetable = handler.name, view.timetable(handler)
        position, extra = view.positions.get(name), view.positions.get(EXTRA + name)
        failure, eras = (
            (position and position.failure) or (extra and extra.failure) or None,
            view.control(name).eras,
        )
        try:
            owed, extras = position and timetable.owed(position), extra_runs(view, handler)
        except Exception as error:  # of its calendar
            owed, extras, failure = None, 0, Failure(view.now, 1, describe_error(error))
        declaration = eras[-1].declaration if eras else handler.schedule.declaration
        return {
            "name": name,
            "declaration": declaration.recurrence,
            "every": declaration.every,
            "position": instant(position and position.through),
            **timing(name, owed[0] if owed else None),
            "ahead_seconds": seconds_ahead(timetable, position, view.now) if position else 0,
            "extra_runs": extras,
            "failure": failure_row(failure),
        }

    def of_keys(name: str) -> Row:
        tally = tallies.get(name, Tally())
        due = _first_due(view, name, failed.get(name, [])) if tally.live else None
        return {"name": name, **tally._asdict(), **timing(name, due)}

    def of_events(name: str) -> Row:
        tally, first = tallies.get(name, Tally()), [(name, key) for _, key in tx.line(name, None, None, 1)]
        oldest = [*tx.entries(first).values(), *(entry for _, entry in failed.get(name, []))]
        due = min((entry.started for entry in oldest), default=None)
        return {"name": name, "live": tally.live, "failing": tally.failing, **timing(name, due)}

    undeclared = declared.without_a_handler(view.positions, tallies)
    return {
        "subscriber": declared.subscriber,
        "simulated": view.simulated,
        "reached": instant(view.reached),
        "lag_seconds": None if view.reached is None else max(0, view.now - view.reached),
        "handlers": [of_ticks(handler) for handler in handlers.ticks],
        "countdowns": [of_keys(name) for name in handlers.countdown_names],
        "counters": [{"name": each, "live": tallies.get(each, Tally()).live} for each in declared.counters],
        "events": [of_events(name) for name in events],
        "events_set_aside": tallies.get(SET_ASIDE, Tally()).live,
        "failed_keys": [
            key_row(name, key, entry, is_event=name in events)
            for name in failed
            for key, entry in failed[name]
        ],
        "undeclared": undeclared,
        "undeclared_state": [
            {
                "name": name,
                "keys": tallies.get(name, Tally()).live,
                "position": instant(view.positions[name].through if name in view.positions else None),
            }
            for name in undeclared
        ],
    }


def extra_runs(view: View, handler: TickHandler, most: int = EXTRAS_COUNTED) -> int:
    """How many of the runs that operators asked for are left."""
    timetable, row = view.timetable(handler), view.positions.get(EXTRA + handler.name)
    left = (1 for extra in view.control(handler.name).extras for _ in extra.ticks(timetable, row))
    return sum(islice(left, most))


def _first_due(view: View, name: str, failed: list[Keyed]) -> float | None:
    dues = [at for at, _ in view.tx.line(name, None, None, 1)]
    for _, entry in failed:
        wait, at = entry.place
        if wait in (Wait.BACKOFF, Wait.LADDER):  # a ladder's delay is no lag
            dues.append((at if wait == Wait.LADDER else entry.due) or 0)
    return min(dues, default=None)
