"""The record of runs. It is written in bunches, apart from progress, so that a busy handler pays little."""

import traceback
from bisect import bisect_left
from collections import Counter, defaultdict, deque

from haspassed.stores.interface import Store
from haspassed.stores.records import KEPT_RUNS, Record, RunRecord
from haspassed.subscriber.runs import FAILED, PENDING, Run

# A run that begins sooner than this after its handler's last write is not recorded until it has ended.
QUIET = 1.0
LONGEST_ERROR = 8000
DURATIONS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Totals:
    """What one handler has done in this process, for the metrics."""

    def __init__(self) -> None:
        self.failures: Counter[str] = Counter()
        self.buckets = [0] * (len(DURATIONS) + 1)
        self.seconds = 0.0


class _Log:
    def __init__(self) -> None:
        self.number = 0
        self.written_at = -QUIET
        self.unwritten: deque[Run] = deque(maxlen=KEPT_RUNS)


class History:
    def __init__(self, subscriber: str, store: Store, totals: defaultdict[str, Totals]) -> None:
        self._subscriber = subscriber
        self._store = store
        self._totals = totals
        self._logs: defaultdict[str, _Log] = defaultdict(_Log)

    async def take_over(self) -> None:
        """Number on from the runs of the replica before, and close those that it left open."""
        await self.write()
        runs = await self._store.read(lambda view: view.runs(self._subscriber))
        for run in runs:
            self._logs[run.name].number = run.number
        error = "the process ended before this run's outcome was recorded"
        if left := [run._replace(status=FAILED, error=error) for run in runs if run.status == PENDING]:
            await self._store.write([Record(self._subscriber, left)])

    def begin(self, run: Run, monotonic: float) -> bool:
        """Note a run, and say whether it is time to write."""
        log = self._logs[run.name]
        run.number = log.number = log.number + 1
        log.unwritten.append(run)
        if monotonic - log.written_at < QUIET:
            return False
        log.written_at = monotonic
        return True

    def end(self, run: Run, duration: float) -> None:
        run.duration = duration
        run.work = run.db = None  # a hundred batches are large
        run.calls = []
        totals = self._totals[run.name]
        totals.buckets[bisect_left(DURATIONS, duration)] += 1
        totals.seconds += duration
        if run.error:
            totals.failures[run.status] += 1

    async def write(self) -> None:
        runs = [run for log in self._logs.values() for run in log.unwritten]
        if runs:
            await self._store.write([Record(self._subscriber, [_record(run) for run in runs])])
        for log in self._logs.values():
            while log.unwritten and log.unwritten[0].status != PENDING:
                log.unwritten.popleft()


def describe_error(error: BaseException) -> str:
    """The end of its traceback, as text that any database takes."""
    text = "".join(traceback.format_exception(error))
    if len(text) > LONGEST_ERROR:
        text = f"{text[: LONGEST_ERROR // 2]}\n...\n{text[-LONGEST_ERROR // 2 :]}"
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode().rstrip()


def _record(run: Run) -> RunRecord:
    return RunRecord(
        name=run.name,
        number=run.number,
        key=run.keys[0],
        size=len(run.keys),
        instant=run.instant,
        attempt=run.attempt,
        began=run.began,
        status=run.status,
        duration=run.duration,
        error=run.error,
    )
