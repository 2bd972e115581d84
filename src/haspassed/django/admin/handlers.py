"""Every handler, countdown and counter, with how far it has come."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from django.http import HttpRequest

from haspassed import host
from haspassed.django.admin.page import Action, Line, Listing, PageAdmin, folded, when
from haspassed.operations import Operator, Row
from haspassed.operations.overview import overview
from haspassed.stores.store import blocking
from haspassed.subscriber.subscriber import Subscriber, runtime_of

COUNTED = 1000
_KINDS = {"ticks": "handlers", "countdown": "countdowns", "counter": "counters", "events": "events"}


class HandlerAdmin(PageAdmin):
    columns = ("name", "kind", "schedule", "state", "keys", "next due", "late by", "last success", "error")
    search_hint = "Part of a name"
    verbs: ClassVar = {
        "trigger": Action(
            "Run once more now", "fire", "Triggered", "Each runs once now, beside its schedule."
        ),
        "retry": Action("Retry failed work now", "fire", "Retried"),
        "skip": Action("Skip failed work", "skip", "Skipped the failed work of", "That work will never run."),
        "pause": Action("Pause", "pause", "Paused"),
        "resume": Action("Resume", "pause", "Resumed"),
    }

    def filters(self, subscriber: Subscriber) -> Mapping[str, Iterable[str]]:
        return {"kind": _KINDS, "state": ("active", "paused", "failing")}

    def listing(self, request: HttpRequest, subscriber: Subscriber, given: Mapping[str, str]) -> Listing:
        report = blocking(Operator(subscriber).read)(lambda view: overview(view, COUNTED + 1))
        failures = {each["name"]: each["failure"] for each in reversed(report["failed_keys"])}
        lines = [
            self._line(request, subscriber, kind, {"failure": failures.get(row["name"]), **row})
            for kind, rows in _KINDS.items()
            for row in report[rows]
            if given.get("kind") in (None, kind)
            and given.get("state") in (None, _state(row))
            and given.get("q", "").casefold() in row["name"].casefold()
        ]
        reached = when(report["reached"])
        return Listing(lines, None, f"Time has reached {reached}." if reached else "No worker has run yet.")

    def act(self, subscriber: Subscriber, verb: str, identity: Sequence[str]) -> None:
        name, _, listed = identity
        guard = {"unless_since": float(listed)} if verb == "trigger" else {}  # against a second click
        blocking(getattr(Operator(subscriber), verb))(name, **guard)

    def _line(self, request: HttpRequest, subscriber: Subscriber, kind: str, row: Row) -> Line:
        name, live, every, late = row["name"], row.get("live"), row.get("every", 1), row.get("lag_seconds")
        keys: object = f"over {COUNTED:,}" if live and live > COUNTED else live
        if kind == "countdown":
            keys = self.link(request, "key", keys, subscriber=subscriber.name, countdown=name)
        cells = (
            self.link(request, "run", name, subscriber=subscriber.name, handler=name),
            kind,
            row.get("declaration") if every == 1 else f"every {every} of {row['declaration']}",
            _state(row),
            keys,
            when(row.get("next_due")),
            f"{late:,} s" if late else None,
            when(row.get("last_success")),
            folded(row["failure"] and row["failure"]["error"]),
        )
        return Line(
            cells,
            (name, "", repr(host.now())) if name in runtime_of(subscriber).declared.handlers.by_name else (),
        )


def _state(row: Row) -> str:
    if row.get("paused_since"):
        return "paused"
    return "failing" if row.get("failure") or row.get("failing") or row.get("given_up") else "active"
