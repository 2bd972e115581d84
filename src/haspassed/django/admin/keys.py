"""The live keys. A page costs what it shows, however many there are."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import ClassVar

from django.http import HttpRequest

from haspassed.django.admin.page import PAGE, Action, Line, Listing, PageAdmin, folded, when
from haspassed.names import check_text
from haspassed.operations import Operator
from haspassed.recurrence import parse_instant, to_seconds
from haspassed.stores.records import WorkRow
from haspassed.stores.store import Transaction, blocking
from haspassed.subscriber.handlers import CountdownHandler
from haspassed.subscriber.keys.changes import KeyChange
from haspassed.subscriber.keys.countdowns import Countdown
from haspassed.subscriber.keys.firings import is_running
from haspassed.subscriber.keys.listing import STATES, Pending, as_pending
from haspassed.subscriber.subscriber import Subscriber, runtime_of
from haspassed.subscriber.view import View

LONGEST_PAYLOAD = 200
_MOVED = "it has run or been moved since it was listed: look again"


class KeyAdmin(PageAdmin):
    columns = ("key", "countdown", "due", "state", "group", "payload", "failed attempts", "error")
    search_hint = "The beginning of a key, or the whole name of a group"
    verbs: ClassVar = {
        "fire": Action("Fire now", "fire", "Fired"),
        "skip": Action("Skip the next firing", "skip", "Skipped", "This firing of each key will never run."),
        "pause": Action("Pause", "pause", "Paused"),
        "resume": Action("Resume", "pause", "Resumed"),
        "cancel": Action("Cancel", "cancel", "Cancelled", "These keys will never fire again."),
    }

    def filters(self, subscriber: Subscriber) -> Mapping[str, Iterable[str]]:
        return {"countdown": runtime_of(subscriber).declared.handlers.countdown_names, "state": STATES}

    def listing(self, request: HttpRequest, subscriber: Subscriber, given: Mapping[str, str]) -> Listing:
        name, state, search = given.get("countdown"), given.get("state"), given.get("q")
        found = subscriber.pending_sync(
            countdown=name,
            state=state,
            group=search and check_text("the search", search),
            limit=PAGE + 1,
            after=_read_place(given["after"]) if "after" in given else None,
        )
        after, shown, note = _place(found[PAGE - 1]) if found[PAGE:] else None, found[:PAGE], ""
        if search and "after" not in given:
            begun = blocking(Operator(subscriber).read)(partial(_beginning_with, search, name))
            if begun[PAGE:]:
                note = f"More than {PAGE} keys begin so, and only the first were looked at: type more."
            shown[:0] = [
                each for each in begun[:PAGE] if state in (None, each.state) and each.group != search
            ]
        return Listing([self._line(request, subscriber, each) for each in shown], after, note)

    def act(self, subscriber: Subscriber, verb: str, identity: Sequence[str]) -> None:
        (name, key, at), operator = identity, Operator(subscriber)
        handler = runtime_of(subscriber).declared.handlers.by_name.get(name)
        if not isinstance(handler, CountdownHandler):
            raise ValueError("that countdown is no longer declared")
        countdown = Countdown(
            runtime_of(subscriber).access, handler, runtime_of(subscriber).declared.calendars
        )
        if (pending := countdown.get_sync(key)) is None:
            raise ValueError("it has fired or been cancelled since it was listed")
        # Or a second click would fire or skip a repeating key's next firing too.
        if verb in ("fire", "skip") and (pending.at.isoformat() != at or pending.state == "running"):
            raise ValueError(_MOVED)
        if verb == "fire":
            blocking(operator.trigger)(name, key)
            return
        if verb == "skip":
            blocking(countdown._change)(key, None, partial(_skip, to_seconds(pending.at)))
        else:
            getattr(countdown, f"{verb}_sync")(key)
        with suppress(ValueError):  # a store that no worker has used has no history
            blocking(operator.record)(name, self.verbs[verb].done.lower(), key)

    def _line(self, request: HttpRequest, subscriber: Subscriber, each: Pending) -> Line:
        key = self.link(request, "run", each.key, subscriber=subscriber.name, q=each.key)
        group = each.group and self.link(request, "key", each.group, subscriber=subscriber.name, q=each.group)
        payload = None if each.payload is None else str(each.payload)[:LONGEST_PAYLOAD]
        cells = (
            key,
            each.countdown,
            when(each.at),
            each.state,
            group,
            payload,
            each.attempts,
            folded(each.error),
        )
        return Line(cells, (each.countdown, each.key, each.at.isoformat()))


def _skip(due: int, change: KeyChange, tx: Transaction) -> WorkRow | None:
    """It looks again under the key's lock, as the two requests of a double click overlap."""
    row = tx.find([change[:2]], "wait").get(change[:2])
    if row is None or row.due != due or is_running(row, tx.claims([row.subject], live=True)):
        raise ValueError(_MOVED)
    return change.skip(tx)


def _beginning_with(text: str, name: str | None, view: View) -> list[Pending]:
    """By key. The store keeps them in that order, so no other key is read."""
    handlers = {each.name: each for each in view.declared.handlers.countdowns if name in (None, each.name)}
    rows = [*view.tx.find([(each, text) for each in handlers]).values()]
    rows += [
        row for each in handlers for row in view.tx.by_key(each, text, PAGE + 1) if row.key.startswith(text)
    ]
    first = sorted(rows, key=lambda row: (row.key, row.name))[: PAGE + 1]
    claims = view.tx.claims([row.subject for row in first], live=True)
    return [as_pending(handlers[row.name], row, claims) for row in first]


def _place(last: Pending) -> str:
    return json.dumps([last.at.isoformat(), last.countdown, last.key])


def _read_place(text: str) -> Pending:
    try:
        at, name, key = json.loads(text)
        instant: datetime = parse_instant(at)
        return Pending(
            check_text("a name", name), check_text("a key", key), instant, None, None, 0, None, "waiting"
        )
    except (TypeError, ValueError, RecursionError):
        raise ValueError("this address names no page: go back to the first") from None
