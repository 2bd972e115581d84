"""The history, the latest first."""

from collections.abc import Iterable, Mapping

from django.http import HttpRequest

from haspassed.django.admin.page import PAGE, Line, Listing, PageAdmin, folded, when
from haspassed.operations import Operator, Row
from haspassed.stores.records import FAILED, PENDING, SUCCESSFUL, TERMINATED
from haspassed.stores.store import blocking
from haspassed.subscriber.subscriber import Subscriber, runtime_of


class RunAdmin(PageAdmin):
    columns = ("began", "handler", "key", "for", "attempt", "status", "took", "error")
    search_hint = "A whole key"

    def filters(self, subscriber: Subscriber) -> Mapping[str, Iterable[str]]:
        return {
            "handler": runtime_of(subscriber).declared.names,
            "status": (PENDING, SUCCESSFUL, FAILED, TERMINATED),
        }

    def listing(self, request: HttpRequest, subscriber: Subscriber, given: Mapping[str, str]) -> Listing:
        runs = blocking(Operator(subscriber).runs)(given.get("handler"), key=given.get("q"))
        runs = [run for run in reversed(runs) if given.get("status") in (None, run["status"])]
        if not (after := given.get("after", "0")).isdecimal():
            raise ValueError("this address names no page: go back to the first")
        start, end = int(after), int(after) + PAGE
        return Listing(list(map(_line, runs[start:end])), str(end) if runs[end:] else None)


def _line(run: Row) -> Line:
    key = run["key"] and run["key"] + (f" (one of {run['size']})" if run["size"] > 1 else "")
    took = None if run["duration"] is None else f"{run['duration']:.3f} s"
    attempt, error = run["attempt"] or None, folded(run["error"])
    return Line(
        (when(run["began"]), run["name"], key, when(run["instant"]), attempt, run["status"], took, error)
    )
