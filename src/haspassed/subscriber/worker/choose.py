"""Pure functions that choose which of the rows a worker has read may start now."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from haspassed.stores.records import Named, WorkRow

Seen = tuple[WorkRow, bool]  # a row, and whether its subject has earlier work
ORDERED = ""  # the one lane of all ordered handlers. A concurrent handler's lane is its name.


class Choice(NamedTuple):
    lanes: dict[str, list[WorkRow]]  # each in order
    to_park: list[WorkRow]  # one row for each handler that has rows to mark as blocked


class Situation(NamedTuple):
    concurrent: Container[str]  # the names of the handlers that are not ordered
    order_is_taken: bool
    locked: Container[Named]  # by a transaction of the application's
    is_patient: bool  # a locked row still holds back what comes after it


def choose(seen: Iterable[Seen], now: Situation, may_start: Callable[[WorkRow, bool], bool]) -> Choice:
    """Choose the first ordered row and the concurrent rows before it, if they may start.

    `may_start` takes a row and whether earlier rows were chosen, and returns whether the row's time has come.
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
    """Choose among retries. They are outside the time order, and wait only for their subject and a slot."""
    concurrent_first = sorted(seen, key=lambda each: each[0].name not in now.concurrent)
    return choose(concurrent_first, now._replace(is_patient=False), lambda row, is_busy: True)
