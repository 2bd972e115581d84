"""The history, the latest first."""

import json
from collections.abc import Iterable, Mapping
from functools import partial

from django.http import HttpRequest

from haspassed.django.admin.page import PAGE, Line, Listing, PageAdmin, folded, read_place, when
from haspassed.names import check_text
from haspassed.operations import Operator
from haspassed.operations.history import latest
from haspassed.operations.search import of_key_or_group
from haspassed.stores.records import FAILED, GIVEN_UP, PENDING, SUCCESSFUL, TERMINATED, HistoryQuery
from haspassed.stores.store import blocking
from haspassed.subscriber.history import Entry
from haspassed.subscriber.subscriber import Subscriber, runtime_of


class RunAdmin(PageAdmin):
    columns = ("began", "handler", "key", "due", "attempt", "status", "took", "error")
    search_hint = "A whole key or group"

    def filters(self, subscriber: Subscriber) -> Mapping[str, Iterable[str]]:
        return {
            "handler": runtime_of(subscriber).declared.names,
            "status": (PENDING, SUCCESSFUL, FAILED, TERMINATED, GIVEN_UP, "paused", "skipped", "cancelled"),
        }

    def listing(self, request: HttpRequest, subscriber: Subscriber, given: Mapping[str, str]) -> Listing:
        text = {name: check_text(name, given[name]) for name in ("handler", "status", "q") if name in given}
        query = HistoryQuery([text["handler"]] if "handler" in text else None, status=text.get("status"))
        if "after" in given:
            query = query._replace(before=tuple(read_place(given["after"], int, int)))
        queries = of_key_or_group(text["q"], query) if "q" in text else [query]
        found = blocking(Operator(subscriber).read)(partial(latest, queries, PAGE + 1))
        if sum(entry.status != PENDING for entry in found) <= PAGE:
            return Listing(list(map(_line, found)))
        return Listing(list(map(_line, found[:-1])), json.dumps(found[-2]._place))


def _line(entry: Entry) -> Line:
    key = entry.key and entry.key + (f" (one of {entry.size})" if entry.size > 1 else "")
    took = None if entry.duration is None else f"{entry.duration.total_seconds():.3f}\xa0s"
    status = entry.status + (f" by {entry.by}" if entry.by else "")
    began, due, error = when(entry.began), when(entry.at), folded(entry.error)
    return Line((began, entry.name, key, due, entry.attempt or None, status, took, error))
