"""What the clock decides, as functions of values."""

from datetime import timedelta

from haspassed.events.series import Series, Timeline
from haspassed.events.ticks import Tick
from haspassed.leaps import LEAP, TOLERATED_SKEW
from haspassed.rabbitmq.checkpoint import Checkpoint
from haspassed.recurrence import UNITS, format_duration, format_instant, to_seconds

# The broker closes a channel that holds one message for its consumer_timeout.
LONGEST_RENEWAL = 20.0


def renewal_period(max_catch_up: timedelta) -> float:
    """How often the cursor is stored when no tick is due: an idle clock must never look behind."""
    return min(LONGEST_RENEWAL, max_catch_up.total_seconds() / 4)


def describe_leap(seconds: float, accept_after: timedelta) -> str:
    return (
        f"this host's time leapt {format_duration(round(seconds / 60) * 60)} ahead: if that is wrong, "
        f"correct it; if it is right, wait for {format_duration(int(accept_after.total_seconds()))} "
        "or restart this replica with --accept-leap-after 0s"
    )


def reason_to_hold(cursor: int, now: float, max_catch_up: timedelta, leap: str | None = None) -> str | None:
    """Why nothing may be published, with what to do about it. A wrong host must not expire policies."""
    if cursor > now + TOLERATED_SKEW:
        return (
            f"the cursor {format_instant(cursor)} is in the future: if this host's time is right, "
            "run `haspassed rewind`; if not, correct it"
        )
    if int(now) - cursor > (limit := int(max_catch_up.total_seconds())):
        return (
            f"the cursor {format_instant(cursor)} is further behind than "
            f"--max-catch-up ({format_duration(limit)}): "
            "if this host's time is wrong, correct it; if the clock was down that long, restart with a "
            "larger --max-catch-up; if the cursor is wrong, stop the replicas and delete the queues "
            ":lease and :status"
        )
    # A leap that ends near the cursor corrected a slow host: some leader has believed this time already.
    return leap if now - cursor > LEAP else None


def next_batch(timeline: Timeline, now: int, size: int) -> tuple[list[Tick], int]:
    """About `size` due ticks, and the cursor after them. The ticks of one instant stay together."""
    ticks: list[Tick] = []
    for tick in timeline.take(now):
        ticks.append(tick)
        if len(ticks) >= size:
            cursor = to_seconds(tick.end)
            return [*ticks, *timeline.take(cursor)], cursor
    return ticks, now


def difference(checkpoint: Checkpoint, series: list[Series]) -> str | None:
    """How these series differ from those being published."""
    ours, theirs = {each.key for each in series}, set(checkpoint.series)
    changes = {"stop": theirs - ours, "start": ours - theirs}
    words = [f"{verb} {', '.join(sorted(keys))}" for verb, keys in changes.items() if keys]
    return " and ".join(words) if theirs and words else None


def declare(checkpoint: Checkpoint, series: list[Series]) -> Checkpoint:
    """The checkpoint with these series in it. A name never gets a second meaning."""
    declarations = {
        key: text for key, text in checkpoint.declarations.items() if key.partition("/")[0] not in UNITS
    }
    for each in series:
        canonical = each.recurrence.canonical
        if (before := declarations.setdefault(each.key, canonical)) != canonical:
            raise ValueError(
                f"series {each.name!r} was declared as {before!r} and is now {canonical!r}: "
                "its sequence would jump, so give the new declaration a new name"
            )
    return checkpoint.model_copy(
        update={"series": [each.key for each in series], "declarations": declarations}
    )
