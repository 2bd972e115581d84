"""A subscriber's Prometheus metrics. Those about its state are read from the store at each scrape."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from haspassed.operations.operator import Operator
from haspassed.recurrence import parse_instant
from haspassed.stores.records import FAILED, TERMINATED
from haspassed.stores.store import blocking
from haspassed.subscriber.run_log import DURATIONS, Totals
from haspassed.subscriber.store_link import describe_trouble
from haspassed.subscriber.subscriber import Subscriber

log = logging.getLogger("haspassed.subscriber")


class SubscriberMetrics(Collector):
    def __init__(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber
        self._declared = subscriber._declared

    def describe(self) -> Iterable[Metric]:
        return []  # or registering would open the store

    def collect(self) -> Iterator[Metric]:
        """A family may stand only once in a scrape, so a registry's first subscriber speaks for them all."""
        registry = sys._getframe(1).f_locals.get("self")  # a collector is told nothing else of its registry
        peers = [
            each for each in list(getattr(registry, "_collector_to_names", ())) if type(each) is type(self)
        ]
        families: dict[str, Metric] = {}
        for each in [self] if self not in peers else peers if peers[0] is self else []:
            for family in each._families():
                if families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
        yield from families.values()

    def _families(self) -> Iterator[Metric]:
        yield from self._of_this_process()
        try:
            yield from self._of_the_store()
            reachable = True
        except Exception as error:
            log.warning("the store's metrics cannot be read, as %s", describe_trouble(error))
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
        for handler in self._declared.handlers.all:
            totals = self._subscriber._totals.get(handler.name) or Totals()
            for status in FAILED, TERMINATED:
                failures.add_metric([name, handler.name, status], totals.failures[status])
            bounds = [*(str(float(bound)) for bound in DURATIONS), "+Inf"]
            buckets = list(zip(bounds, accumulate(totals.buckets), strict=True))
            durations.add_metric([name, handler.name], buckets, totals.seconds)
        dropped = CounterMetricFamily(
            "haspassed_dropped_messages", "Messages not acted on.", labels=["subscriber", "reason"]
        )
        for reason, count in list(self._subscriber._checks.dropped.items()):
            dropped.add_metric([name, reason], count)
        yield from (failures, durations, dropped)
        locked: Counter[str] = Counter()
        ages: dict[str, float] = {}
        for worker in list(self._subscriber._workers):
            its_locked, its_ages = worker.gauges()
            locked, ages = locked + its_locked, ages | its_ages
        names = self._declared.handlers.by_name
        waiting = [([name], float(locked[name])) for name in names]
        yield self._gauge("locked_work", "Keys that wait for another transaction.", ["handler"], waiting)
        longest = [([name], ages.get(name, 0)) for name in names]
        yield self._gauge("longest_run_seconds", "The age of the oldest run in hand.", ["handler"], longest)

    def _of_the_store(self) -> Iterator[Metric]:
        state = blocking(Operator(self._subscriber).overview)()
        countdowns, everyone = state["countdowns"], state["handlers"] + state["countdowns"] + state["events"]
        heard: list[tuple[list[str], float]] = (
            [] if state["lag_seconds"] is None else [([], state["lag_seconds"])]
        )
        yield self._gauge("heard_lag_seconds", "The age of the latest instant heard.", [], heard)
        failing = [row | {"failing": row.get("failing", bool(row.get("failure")))} for row in everyone]
        paused = [row | {"paused": row["paused_since"] is not None} for row in everyone]
        succeeded = [
            row | {"at": parse_instant(row["last_success"]).timestamp()}
            for row in everyone
            if row["last_success"]
        ]
        undeclared = [
            row | {"rows": row["keys"] + bool(row["position"])} for row in state["undeclared_state"]
        ]
        for name, meaning, rows, field in (
            ("lag_seconds", "How long the oldest owed work has waited.", everyone, "lag_seconds"),
            ("overdue_countdowns", "Keys that are due and not done.", countdowns, "overdue"),
            ("failing_work", "Ticks, keys and events that wait for a retry.", failing, "failing"),
            ("given_up_keys", "Keys that wait to be fired or skipped.", countdowns, "given_up"),
            ("paused", "1 while an operator has the handler paused.", paused, "paused"),
            ("last_success_timestamp_seconds", "When its latest successful run ended.", succeeded, "at"),
            (
                "position_ahead_seconds",
                "How far into the future it has run.",
                state["handlers"],
                "ahead_seconds",
            ),
            ("undeclared_state", "Keys and positions whose handler is gone.", undeclared, "rows"),
        ):
            yield self._gauge(name, meaning, ["handler"], [([row["name"]], row[field]) for row in rows])

    def _gauge(
        self, name: str, meaning: str, labels: list[str], samples: list[tuple[list[str], float]]
    ) -> Metric:
        gauge = GaugeMetricFamily(f"haspassed_{name}", meaning, labels=["subscriber", *labels])
        for values, value in samples:
            gauge.add_metric([self._declared.subscriber, *values], value)
        return gauge
