"""A subscriber's Prometheus metrics. Those about its state are read from the store at each scrape."""

import logging
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from haspassed.subscriber.blocking import blocking
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.history import DURATIONS, Totals
from haspassed.subscriber.keeper import Keeper
from haspassed.subscriber.reports import overview
from haspassed.subscriber.runs import FAILED, TERMINATED
from haspassed.subscriber.watch import Watch

log = logging.getLogger("haspassed.subscriber")


class SubscriberMetrics(Collector):
    def __init__(self, declared: Declared, keeper: Keeper, totals: dict[str, Totals], watch: Watch) -> None:
        self._declared = declared
        self._keeper = keeper
        self._totals = totals
        self._watch = watch

    def describe(self) -> Iterable[Metric]:
        return []  # or registering would open the store

    def collect(self) -> Iterator[Metric]:
        yield from self._of_this_process()
        try:
            yield from self._of_the_store()
            reachable = True
        except Exception as error:
            log.warning("the store's metrics cannot be read: %s", getattr(error, "orig", error))
            reachable = False
        yield self._gauge("store_up", "1 when the store answered this scrape.", [], [([], reachable)])

    def _of_this_process(self) -> Iterator[Metric]:
        name = self._declared.subscriber
        failures = CounterMetricFamily(
            "haspassed_failures", "Runs that did not succeed.", labels=["subscriber", "handler", "status"]
        )
        durations = HistogramMetricFamily(
            "haspassed_run_duration_seconds", "How long runs took.", labels=["subscriber", "handler"]
        )
        for handler in self._declared.handlers:
            totals = self._totals.get(handler.name) or Totals()
            for status in FAILED, TERMINATED:
                failures.add_metric([name, handler.name, status], totals.failures[status])
            bounds = [*(str(float(bound)) for bound in DURATIONS), "+Inf"]
            buckets = list(zip(bounds, accumulate(totals.buckets), strict=True))
            durations.add_metric([name, handler.name], buckets, totals.seconds)
        dropped = CounterMetricFamily(
            "haspassed_dropped_messages", "Messages not acted on.", labels=["subscriber", "reason"]
        )
        for reason, count in list(self._watch.dropped.items()):
            dropped.add_metric([name, reason], count)
        yield from (failures, durations, dropped)

    def _of_the_store(self) -> Iterator[Metric]:
        state = blocking(self._keeper.store.read)(lambda view: overview(self._declared, view))
        handlers, countdowns = state["handlers"], state["countdowns"]
        heard: list[tuple[list[str], float]] = (
            [] if state["lag_seconds"] is None else [([], state["lag_seconds"])]
        )
        yield self._gauge("heard_lag_seconds", "The age of the latest instant heard.", [], heard)
        lags = [([row["name"]], row["lag_seconds"]) for row in handlers + countdowns]
        yield self._gauge("lag_seconds", "How long the oldest owed work has waited.", ["handler"], lags)
        overdue = [([row["name"]], row["overdue"]) for row in countdowns]
        yield self._gauge("overdue_countdowns", "Keys that are due and not done.", ["handler"], overdue)
        failing = [
            ([row["name"]], row.get("failing", bool(row.get("failure")))) for row in handlers + countdowns
        ]
        yield self._gauge("failing_work", "Ticks and keys that wait for a retry.", ["handler"], failing)

    def _gauge(
        self, name: str, meaning: str, labels: list[str], samples: list[tuple[list[str], float]]
    ) -> Metric:
        gauge = GaugeMetricFamily(f"haspassed_{name}", meaning, labels=["subscriber", *labels])
        for values, value in samples:
            gauge.add_metric([self._declared.subscriber, *values], value)
        return gauge
