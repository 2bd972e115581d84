"""The clock's Prometheus metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info

from haspassed.events.series import Series
from haspassed.events.ticks import Tick
from haspassed.host import Now
from haspassed.rabbitmq.publishing import CONFIRMED, NACKED, UNCONFIRMED
from haspassed.recurrence import TZDATA_VERSION

_LATENESS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300, 3600)


class ClockMetrics:
    def __init__(self, series: list[Series], now: Now, not_ready: Callable[[], str | None]) -> None:
        self._series = series
        self._now = now
        self._cursor: int | None = None
        self.registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"haspassed_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"haspassed_{name}", meaning, labels, registry=registry)

        gauge("leader", "1 while this replica leads.").set_function(lambda: self._cursor is not None)
        gauge("ready", "1 while /readyz answers 200.").set_function(lambda: not_ready() is None)
        gauge("backlog_ticks", "Ticks that are due and not yet published.").set_function(self._backlog)
        last = gauge("last_tick_timestamp_seconds", "The end of the last confirmed tick.", "series", "zone")
        sent = counter("ticks", "Ticks published.", "series", "zone")
        self._last = last
        self._sent = {(each.name, each.zone.name): sent.labels(each.name, each.zone.name) for each in series}
        self._refused = {
            NACKED: counter("nacks", "Ticks that some queue refused."),
            UNCONFIRMED: counter("unconfirmed", "Ticks that some queue never confirmed."),
        }
        self._reconnects = counter("reconnects", "Connections to the broker that failed or were lost.")
        self.unreadable = counter("unreadable_messages", "Messages whose AMQP properties could not be read.")
        self._lateness = Histogram(
            "haspassed_lateness_seconds",
            "From the end of a batch's oldest tick to the broker's confirm.",
            buckets=_LATENESS,
            registry=registry,
        )
        Info("haspassed_tzdata", "The zone rules in use.", registry=registry).info(
            {"version": TZDATA_VERSION}
        )

    def leading(self, cursor: int) -> None:
        self._cursor = cursor

    def standing_by(self) -> None:
        self._cursor = None

    def disconnected(self) -> None:
        self.standing_by()
        self._reconnects.inc()

    def published(self, ticks: list[Tick], outcomes: list[str]) -> None:
        confirmed = {}
        for tick, outcome in zip(ticks, outcomes, strict=True):
            self._sent[tick.series, tick.zone].inc()
            if outcome == CONFIRMED:
                confirmed[tick.series, tick.zone] = tick.end
            else:
                self._refused[outcome].inc()
        for labels, end in confirmed.items():
            self._last.labels(*labels).set(end.timestamp())
        if ticks:
            self._lateness.observe(max(0, self._now() - ticks[0].end.timestamp()))

    def _backlog(self) -> int:
        cursor, now = self._cursor, int(self._now())
        if cursor is None or cursor >= now:
            return 0
        return sum(each.instants.count(cursor, now) for each in self._series)
