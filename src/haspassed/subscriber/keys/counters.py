"""The public Counter class."""

from collections.abc import Iterable

from haspassed.events.series import unit_series
from haspassed.events.ticks import Tick, unit_of_event
from haspassed.names import check_text
from haspassed.recurrence import to_seconds
from haspassed.stores.records import NEVER, WorkRow, new_token, subject_of
from haspassed.stores.store import Db, blocking
from haspassed.subscriber.keys.keys import Keys, optional_text, several


class Counter(Keys):
    """A set of keys, each of which counts the ticks since it was started.

    `Subscriber.counter` creates one.
    """

    async def start(
        self, key: str, *, group: str | None = None, replace: bool = True, db: "Db | None" = None
    ) -> None:
        """Start counting for a key.

        A key that already exists goes back to zero, unless `replace` is false.
        """
        await self.start_many([key], group=group, replace=replace, db=db)

    async def start_many(
        self, keys: Iterable[str], *, group: str | None = None, replace: bool = True, db: "Db | None" = None
    ) -> None:
        """Start many keys at once: either all are started, or none. See `start`."""
        token, now, group = new_token(), to_seconds(await self._access.now(db)), optional_text("group", group)
        row = WorkRow(
            self._name, "", "counter", "", token, token, now, NEVER, NEVER, "idle", group_name=group
        )
        keys = list(several(keys))
        rows = {check_text("key", key): row._replace(key=key, subject=subject_of(key)) for key in keys}
        await self._access.write(self._starting(rows, replace), db)

    async def count(self, key: str, event: type[Tick], *, db: "Db | None" = None) -> int | None:
        """Return the number of `event` ticks since the key was started, or None if there is no such key."""
        series = unit_series(unit_of_event(event), self._zone)
        row = await self._row(key, db)
        return row and series.instants.count(row.started, to_seconds(await self._access.now(db)))

    start_sync = blocking(start)
    start_many_sync = blocking(start_many)
    count_sync = blocking(count)
