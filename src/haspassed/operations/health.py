"""Whether a subscriber needs somebody's attention."""

from haspassed.recurrence import format_duration
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.view import MOST_COUNTED, View


def problems(max_lag: int, view: View) -> list[str]:
    """Return a sentence for each problem. Work that is paused or in a Retry's delay is not a problem."""
    found = [] if view.live_workers else ["no worker is running"]
    if view.moved_to:
        found.append(f"the subscriber has moved to {view.moved_to}")
    declared, stats = view.declared, view.stats(MOST_COUNTED)
    names = [name for name in declared.handlers.by_name if view.control(name).paused is None]
    failing = view.failing_unexpectedly(names, MOST_COUNTED)
    for name in *names, *({OUTBOX} & stats.keys()):
        each = stats[name]
        if each.lag_seconds > max_lag:
            found.append(f"{name!r} is {format_duration(each.lag_seconds)} late")
        if count := failing.get(name, each.failing):
            found.append(f"{name!r} has failing work: {_counted(count)}")
        if count := each.given_up or sum(row.state == "given_up" for row in view.ticks[name]):
            found.append(f"{name!r} has work that was given up: {_counted(count)}")
    for name in view.undeclared:
        if name in stats and stats[name].lag_seconds > max_lag:
            found.append(f"{name!r} has work that is due, and no handler")
    return found


def _counted(count: int) -> str:
    return f"{MOST_COUNTED:,} or more" if count >= MOST_COUNTED else f"{count:,}"
