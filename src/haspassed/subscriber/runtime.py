"""A subscriber's internals. Other packages reach them through `runtime_of`."""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from copy import copy
from weakref import WeakSet

from haspassed.environment import broker_url
from haspassed.names import check_name, is_local
from haspassed.stores.records import SUCCESSFUL
from haspassed.subscriber.access import StoreAccess, check_handlers
from haspassed.subscriber.events.inbox import EventInbox
from haspassed.subscriber.events.sender import Carrier
from haspassed.subscriber.handlers import Declared, Handlers
from haspassed.subscriber.service import Service
from haspassed.subscriber.ticks.checks import TickChecks
from haspassed.subscriber.time.local import LocalCarrier, LocalTime, read_guards
from haspassed.subscriber.time.time import FakeTime, RealTime, Time
from haspassed.subscriber.worker.attempt import Attempt
from haspassed.subscriber.worker.link import StoreLink
from haspassed.subscriber.worker.slots import Slots
from haspassed.subscriber.worker.worker import Worker

DURATIONS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Totals:
    """What one handler has done in this process, for the metrics."""

    def __init__(self) -> None:
        self.failures: Counter[str] = Counter()
        self.buckets = [0] * (len(DURATIONS) + 1)
        self.seconds = 0.0
        self.dropped_firings = 0
        self.failed_hooks = 0


class Runtime:
    def __init__(self, declared: Declared, access: StoreAccess, grace: float) -> None:
        self.declared = declared
        self.access = access
        self.checks = TickChecks(declared)
        self.totals: defaultdict[str, Totals] = defaultdict(Totals)
        self.workers: WeakSet[Worker] = WeakSet()
        self._grace = grace

    def make_worker(
        self, time: Time, carrier: Carrier, slots: type[Slots] = Slots, *, persistent: bool = True
    ) -> Worker:
        """Create a worker. If it is not `persistent`, it raises the store's errors instead of retrying."""
        check_handlers(self.declared.handlers, store := self.access.store)
        link = StoreLink(self.declared.subscriber, store, persistent=persistent)
        self.workers.add(worker := Worker(self.declared, link, time, slots, carrier))
        worker.on_attempt.append(self._count)
        return worker

    def make_inbox(self, worker: Worker) -> EventInbox:
        return EventInbox(self.declared, worker.link, worker.time, worker.wake, self.checks.dropped)

    def make_service(self, url: str | None, exchange: str | None) -> Service:
        name, time = self.declared.subscriber, FakeTime() if self.access.simulated else RealTime()
        if not (url := url or broker_url()):
            raise ValueError(f"subscriber {name!r} has no broker: give its URL, or set HASPASSED_BROKER")
        exchange = exchange or os.environ.get("HASPASSED_EXCHANGE") or "haspassed"
        if is_local(url):
            exchange, guards = check_name("exchange", exchange), read_guards(url)
            worker = self.make_worker(time, LocalCarrier(exchange))
            if time.is_simulated:
                raise ValueError(
                    f"subscriber {name!r} is simulated, and local:// is the host's own time: "
                    "leave simulated off, or give it the RabbitMQ of a fake clock"
                )
            return Service(worker, LocalTime(worker, self.make_inbox(worker), exchange, guards), self._grace)
        from haspassed.rabbitmq.connection import Broker
        from haspassed.subscriber.events.broker import BrokerCarrier, BrokerEvents
        from haspassed.subscriber.time.broker import BrokerTime

        broker = Broker(url, exchange)
        worker = self.make_worker(time, carrier := BrokerCarrier(broker, name))
        events = BrokerEvents(broker, self.make_inbox(worker), carrier)
        return Service(worker, BrokerTime(worker, broker, self.checks, events), self._grace)

    def with_handlers(self, handlers: Handlers) -> "Runtime":
        """Return a copy with other handlers, like a replica that runs other code. All else is shared."""
        runtime = copy(self)
        runtime.declared = copy(self.declared)
        runtime.declared.handlers = handlers
        return runtime

    def expect_events(self) -> None:
        for worker in list(self.workers):
            worker.expect_events()

    def _count(self, attempt: Attempt) -> None:
        totals = self.totals[attempt.work.handler.name]
        totals.dropped_firings += len(attempt.dropped)
        totals.failed_hooks += attempt.hook_error is not None
        if attempt.status:
            totals.buckets[bisect_left(DURATIONS, attempt.duration)] += 1
            totals.seconds += attempt.duration
            totals.failures[attempt.status] += attempt.status != SUCCESSFUL
