"""Choosing when an arriving event runs: at its own time, or after its publisher's earlier events.

Normally a publisher's timestamps go backwards only slightly, because its hosts' clocks differ and its work
waits for a tick. The order of publishing is then the right order. While a publisher catches up, its
timestamps can go back by hours, as when a web request publishes in the middle of the backlog. The timestamps
are then the right order.
"""

from collections.abc import Iterable

from haspassed.stores.records import NEVER
from haspassed.stores.store import Transaction

USUAL_LAG = 300  # seconds


class Places:
    def __init__(self, tx: Transaction, wanted: Iterable[tuple[str, str]]) -> None:
        """`wanted` has the publisher and the subject of each arriving event."""
        self._of_publisher: dict[str, int] = {}
        self._of_subject: dict[tuple[str, str], int] = {}
        pairs = sorted({*wanted})
        for pair, (last, of_subject) in zip(pairs, tx.latest_from(pairs), strict=True):
            self._of_publisher[pair[0]] = -NEVER if last is None else last
            self._of_subject[pair] = -NEVER if of_subject is None else of_subject

    def take(self, publisher: str, subject: str, at: int, slack: int) -> int:
        """Return the instant at which an event runs. One publisher's events of one subject stay in order."""
        last = self._of_publisher[publisher]
        self._of_publisher[publisher] = max(at, last)
        at = max(at, self._of_subject[publisher, subject], last if last - at <= slack else at)
        self._of_subject[publisher, subject] = at
        return at
