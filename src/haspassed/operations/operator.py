"""The Operator class, which inspects and changes a subscriber's store. It needs no broker."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from haspassed.names import check_text, suggest
from haspassed.operations import bulk, changes, failed, history, keys
from haspassed.operations.acting import OperatorView, Seen
from haspassed.operations.failed import Failed
from haspassed.operations.overview import extra_runs, overview
from haspassed.operations.rows import Row, instant, upcoming_row
from haspassed.stores.records import NEVER, Conflict, WorkRow
from haspassed.stores.store import Result, refuse_moved
from haspassed.subscriber.forecast import upcoming
from haspassed.subscriber.handlers import OUTBOX, CountdownHandler, EventHandler, Handler, TickHandler
from haspassed.subscriber.keys.keys import optional_text
from haspassed.subscriber.subscriber import Subscriber, runtime_of
from haspassed.subscriber.view import GONE_AFTER, View, WorkStats

OnProgress = Callable[[int], object]  # told how many more keys have been looked at
_TOO_LATE = "that work is running, is about to run, or has just been changed: look again"


def _quiet(count: int) -> None:
    pass


class Operator:
    """Inspects and changes one subscriber's store. Replicas may be running meanwhile.

    A bad request raises ValueError. With `really=False`, a method only reports what it would do. `by` is the
    name that the history records for each change. `blocking`, from stores/store.py, makes any method sync.
    """

    def __init__(self, subscriber: Subscriber, by: str | None = None) -> None:
        self._by = by
        self.declared = runtime_of(subscriber).declared
        self._access = runtime_of(subscriber).access

    async def read(self, query: Callable[[OperatorView], Result]) -> Result:
        name = self.declared.subscriber
        return await self._access.store.read(
            name, lambda tx: query(OperatorView(self.declared, tx, self._by))
        )

    async def has_begun(self) -> bool:
        return bool(
            await self.read(
                lambda view: view.simulated is not None or view.names_with_keys or view.tx.outbox(1)
            )
        )

    async def check_store(self) -> None:
        if not await self.has_begun():
            name = self.declared.subscriber
            raise ValueError(
                f"the store holds nothing for {name!r}: has it run, and with this folder's store?"
            )

    async def close(self) -> None:
        await self._access.store.close()

    async def now(self) -> int:
        return await self.read(lambda view: view.now)

    async def overview(self) -> Row:
        return await self.read(overview)

    async def key(self, key: str) -> list[Row]:
        return await self.read(partial(keys.find_key, check_text("key", key)))

    async def runs(
        self, name: str | None = None, *, key: str | None = None, since: int | None = None
    ) -> list[Row]:
        return await self.read(partial(history.list_runs, name, optional_text("key", key), since))

    async def upcoming(
        self,
        within: int,
        name: str | None = None,
        *,
        key: str | None = None,
        group: str | None = None,
        limit: int = 1000,
    ) -> list[Row]:
        only = name, optional_text("key", key), optional_text("group", group)
        return list(map(upcoming_row, await self.read(partial(upcoming, within, *only, limit))))

    async def extra_runs(self, name: str) -> int:
        """Return how many triggered or rerun ticks have yet to run."""
        handler = self._tick_handler(name)
        return await self.read(lambda view: extra_runs(view, handler, changes.LONGEST_RERUN))

    async def failed(self, name: str, key: str | None = None, most: int = NEVER) -> Failed:
        """Return a handler's failed work, or only that of `key`. Raise ValueError if there is none."""
        await self.check_store()
        if found := await self.read(partial(failed.find, self._handler(name), key, most)):
            return found
        raise ValueError(failed.why_none(self._handler(name), key))

    async def retry(self, name: str, work: Failed) -> int:
        """Retry the `work` that `failed` returned, unless it has changed since.

        Return how much was retried.
        """
        return await self._change_failed(failed.retry, name, work)

    async def skip(self, name: str, work: Failed) -> int:
        """Skip the `work` that `failed` returned, unless it has changed since.

        Return how much was skipped.
        """
        return await self._change_failed(failed.skip, name, work)

    async def change_key(
        self, name: str, key: str, verb: keys.Verb, seen: Seen | None = None
    ) -> WorkRow | None:
        """Apply `verb` to a key.

        Raise if the key has changed since it was `seen`, or nothing would change.
        """
        if not isinstance(self._handler(name), CountdownHandler):
            raise ValueError(f"{name!r} is not a countdown")
        return await self._change(partial(keys.change, name, check_text("key", key), verb, seen))

    async def pause(self, name: str) -> Row:
        """Pause a handler.

        A name that has state but no handler can be paused too, before it is redeployed.
        """
        await self._check_pausable(name)
        return await self._change(partial(changes.pause, name))

    async def resume(self, name: str, *, unless_since: float | None = None) -> Row:
        """Resume a handler. Raise if it was paused at or after `unless_since`, in the host's time."""
        await self._check_pausable(name)
        return await self._change(partial(changes.resume, name, unless_since))

    async def skip_missed(self, name: str, *, really: bool = True, progress: OnProgress = _quiet) -> Row:
        """Skip all of a paused handler's work that is due. The handler stays paused."""
        handler = self._handler(name)
        if isinstance(handler, EventHandler):
            raise ValueError(f"{name!r} handles events, which are never missed: resume it without skipping")
        if await self.read(lambda view: view.control(name).paused is None):
            raise ValueError(f"{name!r} is not paused, so it runs all that it has missed: pause it first")
        if isinstance(handler, TickHandler):
            skip = partial(changes.skip_missed_ticks, handler, really)
            return {"name": name, **await (self._change(skip) if really else self.read(skip))}
        now = await self.now()
        if not really:
            return {"name": name, "count": (await self._stats_of(name)).overdue}
        count, _ = await self._each_key(name, partial(bulk.skip_missed, now), progress)
        if left := (await self._stats_of(name)).overdue:
            raise ValueError(
                f"{name!r} has skipped {count:,} keys and stays paused, as {left:,} more are running or "
                "locked: try again when they have ended"
            )
        return {"name": name, "count": count}

    async def trigger(self, name: str, key: str | None = None, *, unless_since: float | None = None) -> Row:
        """Run a tick handler once, or fire a countdown's `key`.

        Raise if the tick handler was already triggered at or after `unless_since`, in the host's time.
        """
        handler = self._handler(name)
        if isinstance(handler, TickHandler):
            if key is not None:
                raise ValueError(f"{name!r} is a tick handler, which has no keys")
            return await self._change(partial(changes.trigger, handler, unless_since))
        if not isinstance(handler, CountdownHandler):
            raise ValueError(f"{name!r} handles events, and has no run to trigger")
        if key is None:
            raise ValueError(f"{name!r} is a countdown, and needs the key to fire")
        fired = await self.change_key(name, key, "fire")
        return {"name": name, "key": key, "at": instant(fired and fired.due)}

    async def rerun(self, name: str, start: int, end: int, *, really: bool = True) -> Row:
        rerun = partial(changes.rerun, self._tick_handler(name), start, end, really)
        return await (self._change(rerun) if really else self.read(rerun))

    async def rename(self, old: str, new: str, *, progress: OnProgress = _quiet) -> Row:
        """Move keys to a new name.

        `left` counts those that were running or locked, or that `new` already has.
        """
        if await self.read(lambda view: old in view.positions and old not in view.names_with_keys):
            raise ValueError(f"{old!r} is a tick handler: to keep its position, declare it with name={old!r}")
        ticks = {each.name for each in self.declared.handlers.ticks}
        _known(new, {*self.declared.names} - ticks, "countdown, counter or event handler")
        _known(
            old,
            {*await self.read(lambda view: view.names_with_keys)} - {new},
            "other state with keys",
        )
        moved, left = await self._each_key(old, partial(bulk.move, new), progress)
        for name, status in (old, "moved out"), (new, "moved in"):
            await self._change(partial(OperatorView.record, name=name, status=status, size=moved))
        return {"old": old, "new": new, "moved": moved, "left": left}

    async def recount(self, name: str, *, progress: OnProgress = _quiet) -> Row:
        """Recalculate a declared calendar's keys. `left` counts the keys that were running or locked."""
        is_stored = await self.read(lambda view: bool(view.tx.calendars([name])))
        if is_stored and name not in self.declared.calendars:
            raise ValueError(f"calendar {name!r} is stored, and set_calendar counts its keys again by itself")
        _known(name, self.declared.calendars, "declared calendar")
        stale = await self.read(lambda view: view.tx.counted_otherwise({name: -1}, NEVER))
        counted = moved = 0
        for start in range(0, len(stale), bulk.AT_ONCE):
            some = stale[start : start + bulk.AT_ONCE]
            step = await self._change(partial(bulk.recount, some))
            counted, moved = counted + step[0], moved + step[1]
            progress(len(some))
        await self._change(lambda view: view.record(name, "recounted", moved))
        return {"name": name, "counted": counted, "moved": moved, "left": len(stale) - counted}

    async def forget(self, name: str, *, really: bool = True, progress: OnProgress = _quiet) -> Row:
        undeclared = await self._undeclared()
        if name in self.declared.names and name not in undeclared:
            raise ValueError(
                f"{name!r} is declared, and only the state of a handler that is gone can be forgotten: "
                "to skip what it has missed, pause it and resume it with --skip-missed"
            )
        _known(name, undeclared, "state without a handler")
        # The name may have gone to a handler of another kind, whose own state stays.
        is_ticks = isinstance(self.declared.handlers.by_name.get(name), TickHandler)
        has_keys = name in self.declared.names and not is_ticks
        position = None if is_ticks else await self.read(lambda view: view.positions.get(name))
        count, left = 0 if has_keys else (await self._stats_of(name)).live, 0
        if really:
            if not has_keys:
                count, left = await self._each_key(name, bulk.remove, progress)
            forget = partial(OperatorView.record, name=name, status="forgotten", size=count)
            await self._change(forget if is_ticks else partial(changes.forget, name, count))
        return {
            "name": name,
            "keys": count,
            "left": left,
            "position": instant(position.through if position else None),
        }

    async def retire(self, *, really: bool = True) -> dict[str, int]:
        """Delete all of the subscriber's rows. Return, by name, how much work is lost with them."""

        def retire(view: View) -> dict[str, int]:
            if view.live_workers:
                raise ValueError(
                    f"a worker of {self.declared.subscriber!r} is running, or was in the last {GONE_AFTER} "
                    "seconds and did not stop cleanly: stop it first"
                )
            lost = {name: each.live for name, each in view.stats().items() if each.live}
            lost |= {name: 1 for name in view.positions if name not in lost}
            if unreceived := sum(view.with_no_receiver().values()):
                lost[OUTBOX] = lost.get(OUTBOX, 0) + unreceived
            if really:
                view.tx.erase()
            return lost

        if not really:
            return await self.read(retire)
        lost = dict[str, int]()  # not through `_change`, which would refuse a store that has moved
        await self._access.store.write(
            self.declared.subscriber, lambda tx: lost.update(retire(View(self.declared, tx)))
        )
        return lost

    async def _change(self, change: Callable[[OperatorView], Result]) -> Result:
        await self.check_store()
        refuse_moved(self.declared.subscriber, await self.read(lambda view: view.tx.progress()))
        store, results = self._access.store, list[Result]()
        try:
            await store.write(
                self.declared.subscriber,
                lambda tx: results.append(change(OperatorView(self.declared, tx, self._by))),
            )
        except Conflict:
            raise ValueError(_TOO_LATE) from None
        return results[-1]

    async def _change_failed(
        self, change: Callable[[Handler, Failed, OperatorView], int], name: str, work: Failed
    ) -> int:
        handler, count, pieces = self._handler(name), 0, iter(work.items())
        while some := dict(islice(pieces, failed.AT_ONCE)):
            count += await self._change(partial(change, handler, some))
        if not count:
            raise ValueError(_TOO_LATE)
        return count

    async def _each_key(
        self, name: str, change: Callable[[OperatorView, list[WorkRow]], int], progress: OnProgress
    ) -> tuple[int, int]:
        done = bulk.Step(0, 0, "")
        while done.last is not None:
            step = await self._change(partial(bulk.step, name, change, done.last))
            progress(step.changed + step.left)
            done = bulk.Step(done.changed + step.changed, done.left + step.left, step.last)
        return done.changed, done.left

    async def _stats_of(self, name: str) -> WorkStats:
        return (await self.read(View.stats)).get(name, WorkStats())

    async def _undeclared(self) -> list[str]:
        def look(view: View) -> list[str]:
            paused = view.paused_names - {*self.declared.names}
            return self.declared.without_a_handler([*view.positions, *paused], view.names_with_keys)

        return await self.read(look)

    async def _check_pausable(self, name: str) -> None:
        if name not in self.declared.handlers.by_name:
            _known(name, [*self.declared.handlers.by_name, *await self._undeclared()])

    def _handler(self, name: str) -> Handler:
        return self.declared.handlers.by_name[_known(name, self.declared.handlers.by_name)]

    def _tick_handler(self, name: str) -> TickHandler:
        if not isinstance(handler := self._handler(name), TickHandler):
            raise ValueError(f"{name!r} is not a tick handler, and so has no ticks to run again")
        return handler


def _known(name: str, names: Iterable[str], what: str = "handler") -> str:
    if name not in (known := sorted({*names})):
        hint = suggest(name, known)
        others = f" The names are {', '.join(known)}" if known[1:] and hint.endswith("?") else ""
        raise ValueError(f"no {what} is named {name[:300]!r}: {hint}{others}")
    return name
