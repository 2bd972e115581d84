"""What all of an operator's changes share: who makes them, and the state that the operator was shown."""

from collections.abc import Sequence
from typing import NamedTuple

from haspassed import host
from haspassed.stores.records import HistoryRow, WorkRow
from haspassed.stores.store import Transaction
from haspassed.subscriber.handlers import Declared
from haspassed.subscriber.view import View
from haspassed.subscriber.worker.recording import history_of


class Seen(NamedTuple):
    """A firing as an operator was shown it. One more unexpected failure does not count as a change."""

    firing: int
    due: int
    expected_errors: int
    fired_at: int | None


def as_seen(row: WorkRow) -> Seen:
    return Seen(row.firing, row.due, row.expected_errors, row.fired_at)


class OperatorView(View):
    """A view that can also write in the history what its operator has done."""

    def __init__(self, declared: Declared, tx: Transaction, by: str | None) -> None:
        super().__init__(declared, tx)
        self._by = by

    def record(self, name: str, status: str, size: int = 1) -> None:
        """Record a change to a whole handler in the history."""
        row = HistoryRow(name, None, None, None, self.now, 0, size, status, int(host.now() * 1e6), self.now)
        self.tx.record([row._replace(changed_by=self._by)])

    def record_each(self, rows: Sequence[WorkRow], status: str) -> None:
        """Record a change to some rows.

        Each key gets its own entry, so that a search for the key finds it.
        """
        began = int(host.now() * 1e6)
        entries = (history_of(row, 1, status, began, self.now, None, None) for row in rows)
        self.tx.record([each._replace(attempt=0, changed_by=self._by) for each in entries])
