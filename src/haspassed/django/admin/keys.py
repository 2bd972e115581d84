"""The live keys. A page costs what it shows, however many there are."""

import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, cast

from django.http import HttpRequest

from haspassed.django.admin.page import (
    PAGE,
    Action,
    Identity,
    Line,
    Listing,
    PageAdmin,
    folded,
    read_place,
    when,
)
from haspassed.names import check_text
from haspassed.operations import Operator
from haspassed.operations.acting import Seen, as_seen
from haspassed.operations.keys import Verb, beginning_with
from haspassed.stores.records import NEVER, WorkRow
from haspassed.stores.store import blocking
from haspassed.subscriber.handlers import CountdownHandler
from haspassed.subscriber.keys.listing import STATES, Query, Shown, as_pending, make_query, page
from haspassed.subscriber.subscriber import Subscriber, runtime_of
from haspassed.subscriber.view import View

LONGEST_PAYLOAD = 200


class KeyAdmin(PageAdmin):
    columns = ("key", "countdown", "due", "state", "group", "payload", "failures", "error")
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
        declared, search = runtime_of(subscriber).declared, given.get("q")
        group = search and check_text("the search", search)
        query = make_query(declared, given.get("countdown"), group, given.get("state"), None, PAGE + 1, None)
        place = read_place(given["after"], str, int, str, str) if "after" in given else None
        found, after = blocking(Operator(subscriber).read)(partial(_page, query, place))
        lines = [
            self._line(request, subscriber, query.countdowns[row.name], row, state) for row, state in found
        ]
        return Listing(lines, after)

    def act(self, operator: Operator, verb: str, identity: Identity) -> str | None:
        name, key, seen = identity
        left = blocking(operator.change_key)(name, key, cast(Verb, verb), Seen(*seen))
        return f"{name} {key} had no firing left, and has ended." if verb == "resume" and not left else None

    def _line(
        self,
        request: HttpRequest,
        subscriber: Subscriber,
        handler: CountdownHandler,
        row: WorkRow,
        state: Shown,
    ) -> Line:
        each = as_pending(handler, row, state)
        key = self.link(request, "run", each.key, subscriber=subscriber.name, q=each.key)
        group = each.group and self.link(request, "key", each.group, subscriber=subscriber.name, q=each.group)
        payload = None if each.payload is None else str(each.payload)[:LONGEST_PAYLOAD]
        cells = key, each.countdown, when(each.at), state, group, payload, each.attempts, folded(each.error)
        return Line(cells, (each.countdown, each.key, as_seen(row)))


def _page(query: Query, place: Any, view: View) -> tuple[list[tuple[WorkRow, Shown]], str | None]:
    """With where the next page begins. A search lists the keys that begin so, and then the group."""
    by, due, name, key = place or ("key", -NEVER, "", "")
    found = beginning_with(query.group, query, (key, name), view) if query.group and by == "key" else []
    by_key = len(found)
    if by_key <= PAGE:
        found += page(query._replace(after=(due, name, key)) if by == "due" else query, view.tx)
    if len(found) <= PAGE:
        return found, None
    last, _ = found[PAGE - 1]
    return found[:PAGE], json.dumps(["key" if by_key >= PAGE else "due", last.due, last.name, last.key])
