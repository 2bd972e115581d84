"""Which of the rows that a worker has seen may start now. Pure."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from haspassed.stores.records import Named, WorkRow

Seen = tuple[WorkRow, bool]  # with whether its subject has earlier work
ORDERED = ""  # the one lane of all ordered handlers. A concurrent handler's lane is its name.


class Choice(NamedTuple):
    lanes: dict[str, list[WorkRow]]  # each in order
    to_park: list[WorkRow]  # one of each handler whose first rows wait for their subjects


class Situation(NamedTuple):
    concurrent: Container[str]  # the names of the handlers that are not ordered
    order_is_taken: bool
    locked: Container[Named]  # by a transaction of the application's
    is_patient: bool  # a locked row still holds back what comes after it


def choose(seen: Iterable[Seen], now: Situation, may_start: Callable[[WorkRow, bool], bool]) -> Choice:
    """The concurrent rows before the first ordered row, and that row.

    `may_start` says whether a row's time has come. It is also told whether earlier rows have been chosen.
    """
    lanes: dict[str, list[WorkRow]] = {}
    to_park: dict[str, WorkRow] = {}
    for row, is_behind in seen:
        is_ordered = row.name not in now.concurrent
        if (is_ordered and now.order_is_taken) or not may_start(row, bool(lanes)):
            pass
        elif row.named in now.locked:
            if is_behind or not now.is_patient:
                continue
        elif is_behind:
            to_park[row.name] = row
        else:
            lanes.setdefault(ORDERED if is_ordered else row.name, []).append(row)
        if is_ordered:
            break
    return Choice(lanes, list(to_park.values()))


def choose_retries(seen: Iterable[Seen], now: Situation) -> Choice:
    """Work that has failed has had its place in the order. It waits only for its subject and for a slot."""
    concurrent_first = sorted(seen, key=lambda each: each[0].name not in now.concurrent)
    return choose(concurrent_first, now._replace(is_patient=False), lambda row, is_busy: True)
