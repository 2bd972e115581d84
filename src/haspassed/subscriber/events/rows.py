"""The outbox and the inbox. They are keys, and so have transactions, claims and backoff as any key has.

An event that is owed to a handler is a key under that handler's name. There and in the outbox, `due` is a
place in line, which does not wait for time, and `started` is the event's instant.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from haspassed.events.domain import Envelope, decode_event, describe_refused
from haspassed.events.encoding import BadMessage, Encoded
from haspassed.stores.records import Entry, Keyed
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import OUTBOX, SEEN, SENT, SET_ASIDE, Handlers
from haspassed.subscriber.work import new_token

REMEMBERED = 30 * 86400
AT_ONCE = 500
_FORMAT = '{"event": 1}'  # no countdown's terms, so whatever takes the row for a countdown's stops at it


class Arrival(NamedTuple):
    body: bytes
    content: Envelope | BadMessage

    @classmethod
    def of(cls, body: bytes, *, simulated: bool) -> "Arrival":
        try:
            envelope = decode_event(body)
        except BadMessage as error:
            return cls(body, error)
        if envelope.haspassedsimulated and not simulated:
            return cls(body, BadMessage("simulated", "this subscriber follows the real clock"))
        return cls(body, envelope)


def is_event(entry: Entry) -> bool:
    return entry.terms == _FORMAT


def unhandled(event_type: str) -> str:
    """Where an event waits that was taken by a replica with no handler for it, as during a deploy."""
    return f"unhandled:{event_type}"


def post(message: Encoded, instant: int, tx: Transaction) -> None:
    """It goes behind all that this transaction can see, so no row is locked for the sake of order."""
    entry = Entry(new_token(), instant, tx.last(OUTBOX) + 1, _FORMAT, message.body.decode())
    tx.put(OUTBOX, [(message.id, entry)])


def count_sending(tx: Transaction) -> None:
    """For a fake clock, which must learn of it whichever replica has sent."""
    tx.put(SENT, [("count", Entry(0, 0, tx.last(SENT) + 1, _FORMAT))])


def receive(handlers: Handlers, arrivals: Sequence[Arrival], now: int, tx: Transaction) -> None:
    """Owe each event that is new to its handlers. The turn keeps two replicas from both finding it new."""
    tx.take_turn()
    events = [(body, each, each.key) for body, each in arrivals if isinstance(each, Envelope)]
    seen = {key for _, key in tx.entries([(SEEN, key) for *_, key in events])}
    names = {each.type: handlers.of_event(each.type) or [unhandled(each.type)] for _, each, _ in events}
    lines = {each.name for each in handlers.events}.union(*names.values())
    place = max(map(tx.last, lines), default=0)
    rows: defaultdict[str, list[Keyed]] = defaultdict(list)
    for body, envelope, key in events:
        rows[SEEN].append((key, _remembered(now)))  # anew, as a publisher may go on sending it for ever
        if key not in seen:
            seen.add(key)
            place += 1
            instant = min(now, int(envelope.time.timestamp())) if envelope.time else now
            for name in names[envelope.type]:
                rows[name].append((key, Entry(new_token(), instant, place, _FORMAT, body.decode())))
    refused = {
        hashlib.sha256(body).hexdigest(): _remembered(now, describe_refused(body, error))
        for body, error in arrivals
        if isinstance(error, BadMessage)
    }
    for name, keyed in [*rows.items(), (SET_ASIDE, list(refused.items()))]:
        tx.put(name, dict(keyed).items())


def note_marker(marker: str, now: int, tx: Transaction) -> None:
    tx.put(SEEN, [(marker, _remembered(now))])


def take_marker(marker: str, tx: Transaction) -> bool:
    """A staging clock asks every second, for months, so the row goes as soon as it is seen."""
    found = [(key, entry) for (_, key), entry in tx.entries([(SEEN, marker)], "skip").items()]
    tx.take(SEEN, found)
    return bool(found)


def adopt(handlers: Handlers, event_type: str, tx: Transaction) -> None:
    keyed = _first(tx, unhandled(event_type), None)
    tx.take(unhandled(event_type), keyed)
    for name in handlers.of_event(event_type):
        tx.put(name, keyed)


def prune(name: str, through: int, tx: Transaction) -> None:
    tx.take(name, _first(tx, name, through))


def _first(tx: Transaction, name: str, through: int | None) -> list[Keyed]:
    named = [
        (name, key) for at, key in tx.line(name, None, None, AT_ONCE) if through is None or at <= through
    ]
    return [(key, entry) for (_, key), entry in tx.entries(named, "skip").items()]


def _remembered(now: int, payload: str | None = None) -> Entry:
    return Entry(0, now, now + REMEMBERED, _FORMAT, payload)
