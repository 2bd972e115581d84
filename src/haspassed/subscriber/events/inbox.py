"""Storing received events. An event becomes one row of work for each of its handlers."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from haspassed import host
from haspassed.events.domain import Envelope, decode_event, describe_refused
from haspassed.events.encoding import BadMessage
from haspassed.leaps import LEAP
from haspassed.masking import printable
from haspassed.names import LONGEST_TEXT
from haspassed.recurrence import LAST_INSTANT
from haspassed.stores.records import NEVER, UNHANDLED, Range, State, WorkRow, new_token, subject_of
from haspassed.stores.store import Transaction
from haspassed.subscriber.events.places import USUAL_LAG, Places
from haspassed.subscriber.handlers import Declared, Handlers
from haspassed.subscriber.progress.stored import Peers, change_peers, read_peers, with_publishers
from haspassed.subscriber.time.time import Time
from haspassed.subscriber.worker.link import StoreLink

log = logging.getLogger("haspassed.subscriber")

REMEMBERED = 30 * 86400  # seconds for which a duplicate event is recognised
AT_ONCE = 500

Arrival = tuple[bytes, Envelope | BadMessage]


class EventInbox:
    def __init__(
        self,
        declared: Declared,
        link: StoreLink,
        time: Time,
        wake: Callable[[], object],
        dropped: Counter[str],
    ) -> None:
        self.declared = declared
        self.link = link
        self._time = time
        self.wake = wake
        self._dropped = dropped
        self._unhandled: set[str] = set()

    @property
    def types(self) -> set[str]:
        return {handler.type for handler in self.declared.handlers.events}

    async def take(self, bodies: Sequence[bytes]) -> None:
        """Store messages, which can then be acknowledged. It is safe to store the same message twice."""
        name, arrivals = self.declared.subscriber, [(body, self._decode(body)) for body in bodies]
        await self.link.once(partial(self._receive, arrivals))
        self.wake()
        for _, each in arrivals:
            if isinstance(each, BadMessage):
                self._dropped[reason := f"{each.reason} event"] += 1
                if (count := self._dropped[reason]).bit_count() == 1:  # a flood is logged ever more rarely
                    log.warning("%s set aside one %s; that makes %d", name, printable(str(each)), count)
            elif each.type not in self._unhandled and not self.declared.handlers.of_event(each.type):
                self._unhandled.add(each.type)
                log.warning(
                    "%s has no handler for event %r, and keeps it for a replica that has. "
                    "If none is to come, remove the binding from its queue",
                    name,
                    each.type,
                )

    async def end_step(self) -> None:
        """At the end of a fake clock's step, move any events that are dated later back to the step's time."""
        if (handlers := self.declared.handlers).events and self._time.reached is not None:
            await self.link.work(lambda tx: bring_back_events(tx, handlers, self._time.through), "each")

    def _decode(self, body: bytes) -> Envelope | BadMessage:
        try:
            envelope = decode_event(body)
        except BadMessage as error:
            return error
        if envelope.haspassedsimulated and not self._time.is_simulated:
            return BadMessage("simulated", "this subscriber follows the real clock")
        return envelope

    def _instant(self, envelope: Envelope) -> int:
        """Return an event's instant on this subscriber's time line.

        An event may arrive before the fake clock's step that it belongs to. `end_step` then corrects it.
        """
        time = int(envelope.time.timestamp()) if envelope.time else LAST_INSTANT
        if not self._time.is_simulated:
            return min(time, int(host.now()))
        is_the_hosts_time = not envelope.haspassedsimulated and abs(time - host.now()) < LEAP
        return LAST_INSTANT if is_the_hosts_time else time

    def _slack(self, envelope: Envelope, peers: Peers) -> int:
        """Return how many seconds an event may be delayed to keep its publisher's order across subjects."""
        if envelope.source in self.declared.handlers.awaited:
            return 0
        return USUAL_LAG if envelope.source in peers.reports or envelope.haspassedsimulated else NEVER

    def _receive(self, arrivals: Sequence[Arrival], tx: Transaction) -> None:
        events = [(body, each) for body, each in arrivals if isinstance(each, Envelope)]
        # This update takes a lock, so two replicas cannot both treat the same event as new.
        tx.set_progress("arrivals", len(events), add=True)
        if not (progress := tx.progress()):
            raise LookupError(f"the rows of {self.declared.subscriber!r} are gone")
        peers = read_peers(progress.peers)
        sources = {each.source for _, each in events} - {*peers.publishers}
        if sources and not self._time.is_simulated:
            change_peers(partial(with_publishers, sources), tx)
        seen, rows = tx.received([each.key for _, each in events]), list[WorkRow]()
        places = Places(tx, [(each.publisher, _subject(each)) for _, each in events])
        for number, (body, each) in enumerate(events, progress.arrivals - len(events) + 1):
            if each.key not in seen:
                seen.add(each.key)
                token, subject = new_token(), _subject(each)
                at = places.take(each.publisher, subject, self._instant(each), self._slack(each, peers))
                row = WorkRow(
                    _unhandled(each.type), each.key, "event", subject, token, token, at, at, at, "idle"
                )
                row = row._replace(
                    payload=body.decode(),
                    arrival=number,
                    publisher=each.publisher,
                    traceparent=each.traceparent,
                )
                rows += _for_each_handler(row, self.declared.handlers.of_event(each.type)) or [row]
        tx.put(rows)
        # Duplicates renew the stored id too, because a publisher may keep resending an event for ever.
        received: dict[str, str | None] = {each.key: None for _, each in events}
        for body, error in arrivals:
            if isinstance(error, BadMessage):
                received[hashlib.sha256(body).hexdigest()] = describe_refused(body, error)
        has_time = not self._time.is_simulated or progress.reached is not None
        tx.remember(received, int(self._time.now() if has_time else host.now()))


async def adopt_unhandled(link: StoreLink, handlers: Handlers) -> bool:
    """Assign to their handlers a batch of events that a replica without those handlers stored.

    Return False if there are no such events.
    """
    types = {_unhandled(each.type): each.type for each in handlers.events}

    def adopt(tx: Transaction) -> bool:
        taken = tx.replace([(row, None) for row in rows])
        own = (
            _for_each_handler(row, handlers.of_event(types[row.name])) for row in rows if row.named in taken
        )
        tx.put(chain.from_iterable(own))
        return bool(taken)

    ranges = [Range(name, "idle") for name in types]
    rows = await link.work(lambda tx: _first(tx, ranges), "each") if types else []
    return bool(rows) and await link.work(adopt)


def _for_each_handler(row: WorkRow, names: list[str]) -> list[WorkRow]:
    return [row._replace(name=name, state="waiting") for name in names]


def bring_back_events(tx: Transaction, handlers: Handlers, now: int, tolerance: int = 0) -> bool:
    """Move events that are dated in the future back to `now`. Return whether there were any."""
    states: tuple[State, ...] = "waiting", "deferred"
    ranges = [Range(each.name, state, now + tolerance + 1) for each in handlers.events for state in states]
    moved = False
    while tx.replace([(row, row.changed(started=now, due=now, at=now)) for row in _first(tx, ranges)]):
        moved = True
    return moved


def _first(tx: Transaction, ranges: list[Range]) -> list[WorkRow]:
    return [row for rows in tx.scan(ranges, "due", AT_ONCE) for row in rows if row.kind == "event"]


def _unhandled(event_type: str) -> str:
    return UNHANDLED + event_type


def _subject(envelope: Envelope) -> str:
    if not (subject := envelope.subject):
        return f"publisher:{envelope.publisher}"
    could_be_a_key = len(subject) <= LONGEST_TEXT and "\0" not in subject
    return subject_of(subject) if could_be_a_key else f"hash:{hashlib.sha256(subject.encode()).hexdigest()}"
