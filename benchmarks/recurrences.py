"""The recurrence engine beside cronsim, croniter and APScheduler: `python -m benchmarks.recurrences`."""

import random
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, takewhile

from apscheduler.triggers.cron import CronTrigger
from croniter import croniter
from cronsim import CronSim

from benchmarks.table import Row, show
from haspassed.recurrence import Recurrence, find_zone

ZONE = "Europe/London"
LONDON = find_zone(ZONE).tzinfo
START = datetime(2027, 1, 1, tzinfo=UTC)
ROUNDS = 7
# Each expression, and how many of its occurrences to iterate over.
EXPRESSIONS = {
    "dense": ("* * * * *", 5000),
    "office hours": ("*/15 9-17 * * mon-fri", 5000),
    "daily": ("30 2 * * *", 2000),
    "twice monthly": ("0 0 1,15 * *", 1000),
    "leap day": ("0 9 29 2 *", 40),
}
FIRST_SEQUENCES = [
    ("* * * * * *", ZONE),
    ("*/15 9-17 * * mon-fri", ZONE),
    ("0-59 0-59 0-23 1-27,LW * 1#2,5L", "Africa/Casablanca"),
    ("30 2 * * *", "Asia/Gaza"),
]
_COLD = """
import sys, time
from datetime import UTC, datetime
from haspassed.recurrence import Recurrence
began = time.process_time()
recurrence = Recurrence.parse(sys.argv[1], zone=sys.argv[2])
recurrence.count_between(datetime(1970, 1, 1, tzinfo=UTC), datetime(2027, 6, 1, tzinfo=UTC))
print(time.process_time() - began)
"""

Job = Callable[[], object]


def best(jobs: dict[str, Job], rounds: int = ROUNDS) -> dict[str, float]:
    """Each job's least CPU time in seconds. They take turns, so that a busy spell falls on all alike."""
    times = [
        {name: timeit.timeit(job, timer=time.process_time, number=1) for name, job in jobs.items()}
        for _ in range(rounds)
    ]
    return {name: min(turn[name] for turn in times) for name in jobs}


def against_fastest(what: str, jobs: dict[str, Job], items: int) -> Row:
    times = {name: seconds / items * 1e6 for name, seconds in best(jobs).items()}
    ours = times.pop("ours")
    peer = min(times, key=times.__getitem__)
    return Row(what, ours, peer, times[peer], "µs")


def iterating(name: str, expression: str, count: int) -> Row:
    recurrence, local = Recurrence.parse(expression, zone=ZONE), START.astimezone(LONDON)
    trigger = CronTrigger.from_crontab(expression, LONDON)

    def apscheduler() -> None:
        previous = trigger.get_next_fire_time(None, local)
        for _ in range(count - 1):
            previous = trigger.get_next_fire_time(previous, previous)

    jobs: dict[str, Job] = {
        "ours": lambda: list(islice(recurrence.iter_after(START), count)),
        "cronsim": lambda: list(islice(CronSim(expression, local), count)),
        "croniter": lambda: list(islice(croniter(expression, local).all_next(datetime), count)),
        "APScheduler": apscheduler,
    }
    return against_fastest(f"iterate, {name}", jobs, count)


def one_next(name: str, expression: str) -> Row:
    """Whatever a library can parse ahead of time is parsed ahead. cronsim takes its start with its text."""
    chance = random.Random(1)
    moments = [(START + timedelta(seconds=chance.randrange(10**8))).astimezone(LONDON) for _ in range(300)]
    recurrence = Recurrence.parse(expression, zone=ZONE)
    cursor, trigger = croniter(expression, moments[0]), CronTrigger.from_crontab(expression, LONDON)
    jobs: dict[str, Job] = {
        "ours": lambda: [recurrence.next_after(t) for t in moments],
        "cronsim": lambda: [next(CronSim(expression, t)) for t in moments],
        "croniter": lambda: [cursor.get_next(datetime, start_time=t) for t in moments],
        "APScheduler": lambda: [trigger.get_next_fire_time(None, t) for t in moments],
    }
    return against_fastest(f"next_after, {name}", jobs, len(moments))


def counting() -> Row:
    recurrence, end = Recurrence.parse("* * * * *", zone=ZONE), START + timedelta(days=365)

    def walk() -> None:
        walked = sum(1 for _ in takewhile(end.__ge__, CronSim("* * * * *", START.astimezone(LONDON))))
        assert walked == recurrence.count_between(START, end)

    times = best({"ours": partial(recurrence.count_between, START, end), "cronsim": walk}, rounds=2)
    ours, theirs = times["ours"] * 1e3, times["cronsim"] * 1e3
    return Row("count a year of minutes", ours, "cronsim", theirs, "ms")


def first_sequence(expression: str, zone: str) -> Row:
    """In a new process: loading the zone, parsing, and counting from the epoch."""
    command = [sys.executable, "-c", _COLD, expression, zone]
    ours = min(float(subprocess.check_output(command)) for _ in range(3)) * 1e3
    return Row(f"first sequence, `{expression}` {zone}", ours, None, None, "ms")


def measure() -> Iterator[Row]:
    for name, (expression, count) in EXPRESSIONS.items():
        yield iterating(name, expression, count)
    for name, (expression, _) in EXPRESSIONS.items():
        yield one_next(name, expression)
    yield counting()
    for expression, zone in FIRST_SEQUENCES:
        yield first_sequence(expression, zone)


if __name__ == "__main__":
    show(measure())
