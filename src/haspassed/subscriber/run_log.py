"""What a worker has done. It is written in bunches, apart from progress, so a busy handler pays little."""

import traceback
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from haspassed import host
from haspassed.masking import gist, printable, shortened
from haspassed.stores.records import LAST_RUNS_KEPT, PENDING, SUCCESSFUL, TICK, Claim, Named, RunRecord
from haspassed.stores.store import Transaction

LONGEST_ERROR = 8000
LONGEST_LINE = 200
DURATIONS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Totals:
    """What one handler has done in this process, for the metrics."""

    def __init__(self) -> None:
        self.failures: Counter[str] = Counter()
        self.buckets = [0] * (len(DURATIONS) + 1)
        self.seconds = 0.0

    def add(self, run: RunRecord) -> None:
        self.buckets[bisect_left(DURATIONS, run.duration or 0)] += 1
        self.seconds += run.duration or 0
        if run.error:
            self.failures[run.status] += 1


class UnwrittenRuns:
    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._runs: defaultdict[str, deque[RunRecord]] = defaultdict(lambda: deque(maxlen=kept))
        self._last: dict[Named, RunRecord] = {}
        self._counts: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, run: RunRecord, keys: Iterable[str] = ()) -> None:
        """`keys` have it as their latest run, which a busy handler's other runs do not push out."""
        self._runs[run.name].append(run)
        self._counts[run.name] += 1
        brief = run._replace(error=gist(run.error)[:LONGEST_LINE]) if run.error else run
        for key in keys:
            if key != TICK:
                self._last[run.name, key] = brief
        if run.status == SUCCESSFUL:
            self._last[run.name, TICK] = run

    def write(self, tx: Transaction) -> None:
        """In the worker's turn, so that no other numbers its runs at the same time."""
        for name, runs in self._runs.items():
            first = self._counts[name] - len(runs) + 1
            numbered = [run._replace(number=number) for number, run in enumerate(runs, first)]
            tx.record(name, numbered, self._kept)
        if self._last:
            tx.record_last(self._last, host.now() - LAST_RUNS_KEPT)


def runs_in_hand(claims: Iterable[Claim]) -> list[RunRecord]:
    """A batch is the claims of one name that were made together and have one first key."""
    batches: defaultdict[object, list[Claim]] = defaultdict(list)
    for claim in sorted(claims):
        if claim.worker and claim.lane != "aside":
            batches[claim.name, claim.worker, claim.began].append(claim)
    return [
        RunRecord(
            each.name, 0, each.key or None, 1 + len(rest), each.instant, each.attempt, each.began, PENDING
        )
        for each, *rest in batches.values()
    ]


def describe_error(error: BaseException) -> str:
    """The end of its traceback, as text that any database takes and any terminal shows."""
    text = printable("".join(traceback.format_exception(error)), keep_lines=True).rstrip()
    return shortened(text, LONGEST_ERROR)
