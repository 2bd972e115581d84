"""The public Countdown class."""

import asyncio
import dataclasses
import datetime as dt
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import EllipsisType
from typing import Any, Generic, Literal
from zoneinfo import ZoneInfo

from typing_extensions import TypeVar

from haspassed import deadlines
from haspassed.deadlines import Calendar, Calendars, Roll, Start
from haspassed.events.ticks import Tick, unit_of_event
from haspassed.names import check_text
from haspassed.recurrence import Recurrence, to_datetime, to_seconds
from haspassed.stores.records import WorkRow, subject_of
from haspassed.stores.store import BLOCKING, Db, Result, Transaction, blocking
from haspassed.subscriber.access import StoreAccess
from haspassed.subscriber.handlers import CountdownHandler
from haspassed.subscriber.keys.calendars import Known
from haspassed.subscriber.keys.changes import KeyChange
from haspassed.subscriber.keys.firings import deadline_of, has_begun, is_running, new_key, next_firings
from haspassed.subscriber.keys.keys import Keys, optional_text, several
from haspassed.subscriber.keys.listing import Pending, as_pending, paused_names, state_of
from haspassed.subscriber.run import Call
from haspassed.subscriber.tracing import current_traceparent

_Payload = TypeVar("_Payload", default=Any)
_Unchanged = EllipsisType

_PLANNED_AT_ONCE = 1000
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Start) if field.kw_only}


class Countdown(Keys, Generic[_Payload]):
    """A set of keys, each of which calls a handler when it is due. `Subscriber.countdown` creates one.

    Pass your SQLAlchemy session or connection as `db` to make a call commit or roll back with it.

    `extend`, `update`, `pause`, `resume`, `fire` and `skip` return the key after the change, or None if there
    is no such key or the change ended it. If the key's handler is running, the change applies to the next
    firing, and `fire` does nothing.
    """

    def __init__(self, access: StoreAccess, handler: CountdownHandler, calendars: Calendars) -> None:
        super().__init__(access, handler.name, handler.zone, calendars)
        self._handler = handler

    async def start(
        self,
        key: str,
        *,
        minutes: int | None = None,
        hours: int | None = None,
        days: int | None = None,
        weeks: int | None = None,
        months: int | None = None,
        years: int | None = None,
        business_days: int | None = None,
        working_hours: int | None = None,
        working_minutes: int | None = None,
        at: dt.datetime | str | None = None,
        schedule: str | Recurrence | None = None,
        time: dt.time | str | None = None,
        since: dt.datetime | dt.date | str | None = None,
        whole: bool = False,
        repeat: int | dt.timedelta | None = None,
        times: int | None = None,
        until: dt.datetime | dt.date | str | None = None,
        zone: str | ZoneInfo | None = None,
        calendar: Calendar | str | None = None,
        roll: Roll | None = None,
        payload: _Payload | None = None,
        group: str | None = None,
        replace: bool = True,
        db: "Db | None" = None,
    ) -> dt.datetime:
        """Start a key, and return when it is due. Pass one amount, such as `days=`, or `at` or `schedule`.

        `days`, `weeks`, `months`, `years` and `business_days` count to a local date. The key fires at the
        start of that date, or at `time`, or with `whole` at the end of the date. `since` counts from another
        moment than now, and allows an amount of zero or less.

        `repeat`, a number in the same unit or a timedelta, makes the key fire again: for ever, `times` times
        in all, or up to `until`.

        If the key already exists, it is replaced, unless `replace` is false. A repeating key is different. If
        you pass the same schedule, or the same `since` or `at` and the same other options, only its payload
        and group change. If you pass other options, its firings that are due and not yet tried still run.
        """
        terms = _given(locals())
        start, now = Start(key, **terms), await self._access.now(db)
        known = await self._access.calendars(self._calendars, [calendar], db)
        row = self._plan(start, now, known, self._handler.payloads.write(payload))
        call = self._starting({key: row}, replace, known)
        if replace and not deadlines.repeats(deadline_of(row)):
            await self._access.write(call, db)
        else:
            left = await self._access.answer(call, db)
            row = left or row
        return to_datetime([row.due, *(each.due for each in next_firings(row))][-1])

    async def start_many(
        self,
        keys: Iterable[str | Start[_Payload]],
        *,
        minutes: int | None = None,
        hours: int | None = None,
        days: int | None = None,
        weeks: int | None = None,
        months: int | None = None,
        years: int | None = None,
        business_days: int | None = None,
        working_hours: int | None = None,
        working_minutes: int | None = None,
        at: dt.datetime | str | None = None,
        schedule: str | Recurrence | None = None,
        time: dt.time | str | None = None,
        since: dt.datetime | dt.date | str | None = None,
        whole: bool = False,
        repeat: int | dt.timedelta | None = None,
        times: int | None = None,
        until: dt.datetime | dt.date | str | None = None,
        zone: str | ZoneInfo | None = None,
        calendar: Calendar | str | None = None,
        roll: Roll | None = None,
        payload: _Payload | None = None,
        group: str | None = None,
        replace: bool = True,
        db: "Db | None" = None,
    ) -> None:
        """Start many keys at once: either all are started, or none. The options are those of `start`.

        Pass a `Start` in place of a key to give that key its own options, which override the shared ones.
        """
        terms, rows, shared = _given(locals()), dict[str, WorkRow](), None
        now, write, given = await self._access.now(db), self._handler.payloads.write, []
        # Planning is slow, so all keys are read first: too many are then refused soon.
        for each in several(keys):
            text = None
            if isinstance(each, Start) and each.payload is not None:
                text = _naming_the_key(each, write, each.payload)
            given.append((each, text))
            await _share_the_loop(len(given))
        write_usual = cache(lambda: write(payload))
        named = [calendar, *(each.calendar for each, _ in given if isinstance(each, Start))]
        known = await self._access.calendars(self._calendars, named, db)
        for number, (each, text) in enumerate(given, 1):
            await _share_the_loop(number)
            if isinstance(each, Start):
                start = Start(each.key, **terms | _given(each)) if terms else each
                row = _naming_the_key(
                    each, self._plan, start, now, known, text or _naming_the_key(each, write_usual)
                )
            else:
                shared = shared or self._plan(Start(each, **terms), now, known, write_usual())
                row = WorkRow(self._name, check_text("key", each), "key", subject_of(each), *shared[4:])
            if replace or row.key not in rows:
                rows[row.key] = row
        await self._access.write(self._starting(rows, replace, known), db)

    async def remaining(
        self,
        key: str,
        event: type[Tick] | Literal["working_minutes", "working_hours"] | None = None,
        *,
        db: "Db | None" = None,
    ) -> int | None:
        """Return how many ticks are left: 0 if the key is overdue or fired, None if there is no such key.

        The unit is `event`, or by default the unit that the key was started in (days, for `at`). For a key
        that counts working time, `event` can also be "working_minutes" or "working_hours".
        """
        row = await self._row(key, db, known := Known(self._calendars))
        if row is None or row.kind != "key":
            return None
        if event in ("working_minutes", "working_hours"):
            unit: str | None = str(event).removesuffix("s")
        else:
            unit = unit_of_event(event) if event else None  # type: ignore[arg-type, unused-ignore]
        now = to_seconds(await self._access.now(db))
        return 0 if has_begun(row) else deadlines.remaining(deadline_of(row), now, known, unit)

    async def get(self, key: str, *, db: "Db | None" = None) -> Pending | None:
        """Return a key and its next firing, or None if there is no such key.

        In the key's own handler, this shows the key as it will be once the run has committed.
        """
        seen = await self._access.look(self._name, check_text("key", key), db, state=True)
        return self._shown(seen.find([(self._name, key)]).get((self._name, key)), seen)

    async def extend(
        self,
        key: str,
        *,
        minutes: int | None = None,
        hours: int | None = None,
        days: int | None = None,
        weeks: int | None = None,
        months: int | None = None,
        years: int | None = None,
        business_days: int | None = None,
        working_hours: int | None = None,
        working_minutes: int | None = None,
        calendar: Calendar | str | None = None,
        db: "Db | None" = None,
    ) -> Pending | None:
        """Move the key's next firing later, counting on the wall clock. Repeats continue from there."""
        terms = _given(locals())
        deadlines.check_extension(**terms)
        known = await self._access.calendars(self._calendars, [calendar], db)
        later = partial(deadlines.extend, calendars=known, **terms)
        return await self._change(key, db, lambda change, tx: change.extend(later, tx), known)

    async def update(
        self,
        key: str,
        *,
        payload: _Payload | _Unchanged | None = ...,
        group: str | _Unchanged | None = ...,
        zone: str | ZoneInfo | _Unchanged = ...,
        time: dt.time | str | _Unchanged | None = ...,
        repeat: int | dt.timedelta | _Unchanged | None = ...,
        times: int | _Unchanged | None = ...,
        until: dt.datetime | dt.date | str | _Unchanged | None = ...,
        minutes: int | _Unchanged = ...,
        hours: int | _Unchanged = ...,
        days: int | _Unchanged = ...,
        weeks: int | _Unchanged = ...,
        months: int | _Unchanged = ...,
        years: int | _Unchanged = ...,
        business_days: int | _Unchanged = ...,
        working_hours: int | _Unchanged = ...,
        working_minutes: int | _Unchanged = ...,
        db: "Db | None" = None,
    ) -> Pending | None:
        """Change the options that you pass. A pause, the attempts and the next firing's local date are kept.

        An amount must be in the key's own unit. It counts from the original start, plus any pauses and
        extensions. A firing that is already due keeps its instant. Pass None to remove `payload`, `group`,
        `time`, `repeat`, `times` or `until`.
        """
        terms = {name: value for name, value in locals().items() if name in _DEFAULTS and value is not ...}
        if not terms:
            raise TypeError("give update something to change, as in update(key, payload=...)")
        fields = dict[str, Any]()
        if "payload" in terms:
            fields["payload"] = self._handler.payloads.write(terms.pop("payload"))
        if "group" in terms:
            fields["group_name"] = optional_text("group", terms.pop("group"))
        verb = partial(KeyChange.update, fields=fields, terms=terms)
        return await self._change(
            key, db, lambda change, tx: verb(change, tx=tx), group=fields.get("group_name")
        )

    async def pause(self, key: str, *, db: "Db | None" = None) -> Pending | None:
        """Pause a key. Its remaining time stops running down until `resume`."""
        return await self._change(key, db, KeyChange.pause)

    async def resume(self, key: str, *, db: "Db | None" = None) -> Pending | None:
        """Resume a paused key. The time that it had left counts from now."""
        return await self._change(key, db, KeyChange.resume)

    async def fire(self, key: str, *, db: "Db | None" = None) -> Pending | None:
        """Make the key's next or failed firing due now, without waiting for a tick. Its id stays the same.

        During a Retry's delay this makes an extra attempt, which uses up none of the delays.
        """
        seen = await self._access.look(self._name, check_text("key", key), db, state=True)
        row = seen.find([(self._name, key)]).get((self._name, key))
        if not row or self._access.runs_here(self._name, key, db) or is_running(row, seen.claims()):
            return self._shown(row, seen)
        return await self._change(key, db, lambda change, tx: change.fire(row, tx))

    async def skip(self, key: str, *, db: "Db | None" = None) -> Pending | None:
        """Skip the key's next or failed firing. A repeating key continues with the firing after it."""
        return await self._change(key, db, KeyChange.skip)

    start_sync = blocking(start)
    start_many_sync = blocking(start_many)
    remaining_sync = blocking(remaining)
    get_sync = blocking(get)
    extend_sync = blocking(extend)
    update_sync = blocking(update)
    pause_sync = blocking(pause)
    resume_sync = blocking(resume)
    fire_sync = blocking(fire)
    skip_sync = blocking(skip)

    def _plan(self, start: Start, now: dt.datetime, known: Known, payload: str | None) -> WorkRow:
        deadline = deadlines.plan(start, now.timestamp(), self._zone, known)
        key, group = check_text("key", start.key), optional_text("group", start.group)
        row = new_key(self._name, key, to_seconds(now), deadline, payload, group, known.revisions)
        return row._replace(traceparent=parent) if (parent := current_traceparent()) else row

    async def _change(
        self,
        key: str,
        db: "Db | None",
        verb: Callable[[KeyChange, Transaction], WorkRow | None],
        known: Known | None = None,
        group: str | None = None,
    ) -> Pending | None:
        """Apply `verb` to a key, and return the result. `group` is the key's new group, if any."""
        now, outcomes = to_seconds(await self._access.now(db)), []
        change = KeyChange(
            self._name, check_text("key", key), now, Known(self._calendars) if known is None else known
        )

        def apply(tx: Transaction, _: object = None) -> None:
            outcomes.append(self._shown(verb(change, tx), tx))

        # Try the change on a copy first. If the real change must wait for a commit, this is what checks it
        # and supplies its result.
        apply(await self._access.look(self._name, key, db, state=True, known=change.calendars))
        groups = {} if group is None else {key: group}
        await self._access.write(Call(self._access.subscriber, self._name, [key], None, apply, groups), db)
        return outcomes[-1]

    def _shown(self, row: WorkRow | None, tx: Transaction) -> Pending | None:
        return row and as_pending(
            self._handler, row, state_of(row, tx.claims([row.subject], live=True), paused_names(tx))
        )


async def _share_the_loop(number: int) -> None:
    if number % _PLANNED_AT_ONCE == 0 and not BLOCKING.get():
        await asyncio.sleep(0)  # a worker on this loop would miss its heartbeats


def _naming_the_key(start: Start, call: Callable[..., Result], *arguments: object) -> Result:
    try:
        return call(*arguments)
    except (TypeError, ValueError) as error:
        raise type(error)(f"key {start.key!r:.80}: {error}") from None


def _given(values: dict[str, Any] | Start) -> dict[str, Any]:
    """Return the options of `start` that are not left at their defaults."""
    get = values.get if isinstance(values, dict) else partial(getattr, values)
    return {name: value for name, usual in _DEFAULTS.items() if (value := get(name, usual)) is not usual}
