"""A subscriber's Prometheus metrics. Those about its state are read from the store at each scrape."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from haspassed.stores.records import FAILED, TERMINATED
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import OUTBOX
from haspassed.subscriber.runtime import DURATIONS, Runtime, Totals
from haspassed.subscriber.view import MOST_COUNTED, View, WorkStats
from haspassed.subscriber.worker.link import describe_trouble

log = logging.getLogger("haspassed.subscriber")


class SubscriberMetrics(Collector):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._declared = runtime.declared

    def describe(self) -> Iterable[Metric]:
        return []  # otherwise registering would call `collect`, which opens the store

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics.

        A metric family may appear only once in a scrape, so the first subscriber in a registry reports for
        all.
        """
        registry = sys._getframe(1).f_locals.get("self")  # a collector has no other way to find its registry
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
            yield from self._runtime.access.store.glance(self._declared.subscriber, self._of_the_store)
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
        given_up, hooks = (
            CounterMetricFamily(f"haspassed_{metric}", meaning, labels=["subscriber", "handler"])
            for metric, meaning in (
                ("given_up_firings", "Firings that were given up, and dropped for the next one."),
                ("failed_hooks", "Runs that committed, and then had a hook raise."),
            )
        )
        for handler in self._declared.handlers.all:
            totals = self._runtime.totals.get(handler.name) or Totals()
            hooks.add_metric([name, handler.name], totals.failed_hooks)
            if handler.retry:
                given_up.add_metric([name, handler.name], totals.dropped_firings)
            for status in FAILED, TERMINATED:
                failures.add_metric([name, handler.name, status], totals.failures[status])
            bounds = [*(str(float(bound)) for bound in DURATIONS), "+Inf"]
            buckets = list(zip(bounds, accumulate(totals.buckets), strict=True))
            durations.add_metric([name, handler.name], buckets, totals.seconds)
        dropped = CounterMetricFamily(
            "haspassed_dropped_messages", "Messages not acted on.", labels=["subscriber", "reason"]
        )
        for reason, count in list(self._runtime.checks.dropped.items()):
            dropped.add_metric([name, reason], count)
        unreceived = CounterMetricFamily(
            "haspassed_expired_events", "Events dropped, as no receiver came for them.", labels=["subscriber"]
        )
        unreceived.add_metric([name], sum(worker.sender.dropped for worker in list(self._runtime.workers)))
        yield from (failures, durations, given_up, hooks, dropped, unreceived)
        locked: Counter[str] = Counter()
        ages: dict[str, float] = {}
        for worker in list(self._runtime.workers):
            its_locked, its_ages = worker.gauges()
            locked, ages = locked + its_locked, ages | its_ages
        names = self._declared.handlers.by_name
        waiting = [([name], float(locked[name])) for name in names]
        yield self._gauge("locked_work", "Keys that wait for another transaction.", ["handler"], waiting)
        longest = [([name], ages.get(name, 0)) for name in names]
        yield self._gauge("longest_run_seconds", "The age of the oldest running call.", ["handler"], longest)

    def _of_the_store(self, tx: Transaction) -> list[Metric]:
        view, handlers = View(self._declared, tx), self._declared.handlers
        stats = view.stats(MOST_COUNTED)
        everyone = {name: each for name, each in stats.items() if name in handlers.by_name or name == OUTBOX}
        countdowns = {name: stats[name] for name in handlers.countdown_names}

        def gauge(name: str, meaning: str, values: Mapping[str, float | None]) -> Metric:
            samples = [([handler], value) for handler, value in values.items() if value is not None]
            return self._gauge(name, meaning, ["handler"], samples)

        heard = [] if view.reached is None else [(list[str](), float(max(0, view.now - view.reached)))]
        strays = {
            name: (name in view.positions) + stats.get(name, WorkStats()).live for name in view.undeclared
        }
        paused = {name: view.control(name).paused is not None for name in everyone}
        ahead = {each.name: view.seconds_ahead(each) for each in handlers.ticks}
        return [
            self._gauge(
                "workers", "Replicas that have had a heartbeat lately.", [], [([], view.live_workers)]
            ),
            self._gauge("heard_lag_seconds", "The age of the latest instant heard.", [], heard),
            *(
                gauge(name, meaning, {handler: getattr(each, field) for handler, each in of.items()})
                for name, meaning, of, field in (
                    ("lag_seconds", "How long the oldest due work has waited.", everyone, "lag_seconds"),
                    ("overdue_countdowns", "Keys that are due and not done.", countdowns, "overdue"),
                    ("failing_work", "Ticks, keys and events that wait for a retry.", everyone, "failing"),
                    ("given_up_keys", "Keys that wait to be fired or skipped.", countdowns, "given_up"),
                    (
                        "last_success_timestamp_seconds",
                        "When its latest success ended.",
                        everyone,
                        "last_success",
                    ),
                )
            ),
            self._gauge(
                "events_with_no_receiver",
                "Events that wait in the outbox until a receiver comes.",
                ["type"],
                [([event_type], count) for event_type, count in view.with_no_receiver(MOST_COUNTED).items()],
            ),
            self._gauge(
                "waiting_seconds",
                "The age of due work that waits for a publisher, or for what after= names.",
                ["handler", "waits_for"],
                [([each.handler, each.waits_for], max(0, view.now - each.at)) for each in view.waits()],
            ),
            self._gauge(
                "publisher_behind",
                "1 while a publisher is not waited for, as its progress stood still.",
                ["publisher"],
                [([name], name in view.peers.behind) for name in {*view.peers.reports, *view.peers.behind}],
            ),
            gauge("paused", "1 while an operator has the handler paused.", paused),
            gauge("position_ahead_seconds", "How far into the future it has run.", ahead),
            gauge("undeclared_state", "Keys and positions whose handler is gone.", strays),
        ]

    def _gauge(
        self, name: str, meaning: str, labels: list[str], samples: list[tuple[list[str], float]]
    ) -> Metric:
        gauge = GaugeMetricFamily(f"haspassed_{name}", meaning, labels=["subscriber", *labels])
        for values, value in samples:
            gauge.add_metric([self._declared.subscriber, *values], value)
        return gauge
