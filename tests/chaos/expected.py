"""What app.py must come to, by arithmetic alone. A piece of work is a handler, a key and an instant."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

HANDLERS = {"each_second": 1, "every_third": 3, "each_fifth": 5, "each_twentieth": 20}
EDITIONS = {"old": 15, "new": 2}  # the periods of the schedule `edited`
AS_DECLARED = ["settle", "charge", "notify", "once", "remind", "bundle", "batch", "mail"]
WITHOUT_DB = {"each_fifth", "notify", "remind", "mail", "raced_outside"}
RACED = {"raced", "raced_beside", "raced_outside"}
EVENTS = "audited"  # the second service's handler
DEADLY = ["deadly", "deadly_beside"]
DEADLY_STATUS = 13


class Violation(NamedTuple):
    rule: str
    detail: str


class Piece(NamedTuple):
    handler: str
    key: str
    instant: int

    def __str__(self):
        return f"{self.handler}{self.key and '/'}{self.key} at {as_text(self.instant)}"


def as_text(instant):
    return f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%dT%H:%M:%SZ}"


def piece_of(row):
    return Piece(row.handler, row.key, row.instant)


def started_by(handler, instant):
    def each(key, **delays):
        return [Piece(name, key, instant + delay) for name, delay in delays.items()]

    if handler == "each_second":
        pieces = (
            each(str(instant), charge=2, notify=2, settle=3, once=3, remind=3) if instant % 4 == 2 else []
        )
        for n in range(12 if instant % 10 == 0 else 0):
            pieces += each(f"{instant}-{n}", bundle=4, batch=4, mail=5)
        return pieces
    if handler == "each_fifth":
        return each(f"f{instant}", follow=1)
    if handler == "each_twentieth":
        return [Piece("repeating", f"t{instant}", instant + delay) for delay in (2, 4, 6, 8, 10)]
    return []


def scheduled(record):
    """The pieces that may have run, and those that must have, of all that follows from time alone."""
    allowed, owed, instants = set(), set(), defaultdict(list)
    for row in *record.effects, *record.visits:
        instants[row.handler].append(row.instant)
    for handler, period in HANDLERS.items():
        seen = instants[handler]
        # A handler that counts every n-th tick is in step with its own first run, and not with the epoch.
        phase = seen[0] if handler == "every_third" and seen else 0
        last = max([record.through, *seen])
        for instant in range(min([record.began + 1, *seen]), last + 1):
            if (instant - phase) % period == 0:
                pieces = [Piece(handler, "", instant), *started_by(handler, instant)]
                allowed.update(pieces)
                owed.update(piece for piece in pieces if piece.instant <= record.through)
                if instant < last:
                    owed.add(pieces[0])
    for instant in range(
        min([record.began + 1, *instants["edited"]]), max([record.through, *instants["edited"]]) + 1
    ):
        matches = [instant % EDITIONS[edition] == 0 for edition in _editions_at(record, instant)]
        if any(matches):
            allowed.add(Piece("edited", "", instant))
        if all(matches) and instant <= record.through:
            owed.add(Piece("edited", "", instant))
    return allowed, owed


def _editions_at(record, instant):
    """Either may rule while replicas of both are running."""
    editions = {"old"}
    for deploy in record.deploys:
        if instant > deploy.ended:
            editions = {deploy.edition}
        elif instant >= int(deploy.began):
            return set(EDITIONS)
    return editions
