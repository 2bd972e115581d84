"""Counters, as domain code uses them."""

from collections.abc import Iterable

from haspassed.events.series import unit_series
from haspassed.events.ticks import Tick, unit_of_event
from haspassed.names import check_text
from haspassed.recurrence import to_seconds
from haspassed.stores.records import Entry
from haspassed.stores.store import Db, blocking
from haspassed.subscriber.keys import Keys, optional_text, several
from haspassed.subscriber.work import new_token


class Counter(Keys):
    """Keys that count the ticks since they were started. `Subscriber.counter` makes one."""

    async def start(
        self, key: str, *, group: str | None = None, replace: bool = True, db: "Db | None" = None
    ) -> None:
        """Count from now. A live key goes back to zero, unless `replace` is false."""
        await self.start_many([key], group=group, replace=replace, db=db)

    async def start_many(
        self, keys: Iterable[str], *, group: str | None = None, replace: bool = True, db: "Db | None" = None
    ) -> None:
        """Start all of the keys, or none. See `start`."""
        entry = Entry(
            new_token(), to_seconds(await self._access.now(db)), group=optional_text("group", group)
        )
        await self._start({check_text("key", key): entry for key in several(keys)}, replace, db)

    async def count(self, key: str, event: type[Tick], *, db: "Db | None" = None) -> int | None:
        """How many ticks of `event` there have been since the start; None when there is no such key."""
        series = unit_series(unit_of_event(event), self._zone)
        entry = await self._entry(key, db)
        return entry and series.instants.count(entry.started, to_seconds(await self._access.now(db)))

    start_sync = blocking(start)
    start_many_sync = blocking(start_many)
    count_sync = blocking(count)
