"""Watching the replicas do a rerun. It is stored, so it goes on when the watching ends."""

import asyncio
from functools import partial
from time import monotonic
from typing import NamedTuple

from haspassed.cli.operating import Meter, note
from haspassed.cli.tables import brief, counted
from haspassed.operations import Operator
from haspassed.stores.records import WorkRow
from haspassed.subscriber.view import View

NO_REPLICA = "no replica is running: the request is stored, and is done when one starts"
LOOK_EVERY = 0.1
LONGEST_SILENCE = 3  # seconds, in each of which a worker beats
LONGEST_STALL = 10  # seconds in which no tick ends


class Seen(NamedTuple):
    beats: dict[int, int]
    failure: WorkRow | None


async def watch(operator: Operator, name: str, count: int) -> tuple[int, str | None]:
    """Returns how many ticks were left when it stopped, and the trouble that stopped it."""
    left, beats = count, dict[int, int]()
    earlier, moved, beat = None, monotonic(), monotonic()
    with Meter("ticks run again") as meter:
        while True:
            began = monotonic()
            waiting = await operator.extra_runs(name)  # earlier requests come first
            seen, now = await operator.read(partial(_look, name)), monotonic()
            if not waiting and await _was_called_off(operator, name):
                return left, f"the rerun was called off by a pause of {name!r}"
            moved, beat = (moved if waiting == earlier else now), (beat if seen.beats == beats else now)
            earlier, beats, left = waiting, seen.beats, min(left, waiting)
            if beats or not left:
                meter.set(count - left, count)
            if not left:
                return 0, None
            if not beats or now - max(beat, moved) > LONGEST_SILENCE:
                why = NO_REPLICA
                break
            if seen.failure:
                return left, (
                    f"an extra run of {name!r} has failed ({brief(seen.failure.error)}), and is retried: "
                    "`inspect --skip` skips it, and `pause` calls the rerun off"
                )
            if now - moved > LONGEST_STALL:
                why = f"the replicas go on with the {counted(left, 'tick')} left, which `inspect` counts"
                break
            await asyncio.sleep(max(LOOK_EVERY, now - began))  # counting a long rerun takes a while
    note(why)
    return left, None


def _look(name: str, view: View) -> Seen:
    failed = (row for row in view.ticks[name] if row.kind == "extra" and row.attempts > row.deaths)
    return Seen(view.tx.workers(), next(failed, None))


async def _was_called_off(operator: Operator, name: str) -> bool:
    asked = [run["status"] for run in await operator.runs(name) if run["status"] in ("rerun", "paused")]
    return asked[-1:] == ["paused"]
