"""Where arriving events go on the time line: at their time, or behind their publisher's earlier events.

On a calm day a publisher's times go back only by a little, as its hosts differ and its work waits for a
tick. The order in which it published is then the right one. While it catches up they go back by hours, as
when a web request publishes in the middle of the backlog. Then the times give the order of a calm day.
"""

from collections.abc import Iterable

from haspassed.stores.records import NEVER
from haspassed.stores.store import Transaction

USUAL_LAG = 300  # seconds


class Places:
    def __init__(self, tx: Transaction, wanted: Iterable[tuple[str, str]]) -> None:
        """`wanted` has a publisher and a subject for each event."""
        self._of_publisher: dict[str, int] = {}
        self._of_subject: dict[tuple[str, str], int] = {}
        pairs = sorted({*wanted})
        for pair, (last, of_subject) in zip(pairs, tx.latest_from(pairs), strict=True):
            self._of_publisher[pair[0]] = -NEVER if last is None else last
            self._of_subject[pair] = -NEVER if of_subject is None else of_subject

    def take(self, publisher: str, subject: str, at: int, slack: int) -> int:
        """One subject's events always keep their order."""
        last = self._of_publisher[publisher]
        self._of_publisher[publisher] = max(at, last)
        at = max(at, self._of_subject[publisher, subject], last if last - at <= slack else at)
        self._of_subject[publisher, subject] = at
        return at
