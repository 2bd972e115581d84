"""Every handler, countdown and counter, with how far it has come."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import ClassVar

from django.http import HttpRequest
from django.utils.html import format_html

from haspassed import host
from haspassed.django.admin.page import Action, Identity, Line, Listing, PageAdmin, folded, when
from haspassed.operations import Operator, Row, failed
from haspassed.operations.failed import Failed
from haspassed.operations.overview import overview
from haspassed.stores.records import NEVER
from haspassed.stores.store import blocking
from haspassed.subscriber.subscriber import Subscriber
from haspassed.subscriber.view import View

COUNTED = 1000
_KINDS = {"ticks": "handlers", "countdown": "countdowns", "counter": "counters", "events": "events"}


class HandlerAdmin(PageAdmin):
    columns = ("name", "kind", "schedule", "state", "keys", "next due", "late by", "last success", "error")
    search_hint = "Part of a name"
    verbs: ClassVar = {
        "trigger": Action(
            "Run once more now", "fire", "Triggered", "Each runs once now, beside its schedule."
        ),
        "retry": Action("Retry failed work now", "fire", "Retried the failed work of"),
        "skip": Action("Skip failed work", "skip", "Skipped the failed work of", "That work will never run."),
        "pause": Action("Pause", "pause", "Paused"),
        "resume": Action("Resume", "pause", "Resumed"),
    }

    def filters(self, subscriber: Subscriber) -> Mapping[str, Iterable[str]]:
        return {"kind": _KINDS, "state": ("active", "paused", "failing")}

    def listing(self, request: HttpRequest, subscriber: Subscriber, given: Mapping[str, str]) -> Listing:
        report, digests = blocking(Operator(subscriber).read)(_report)
        failures = {each["name"]: each["failure"] for each in reversed(report["failed_keys"])}
        lines = [
            self._line(request, subscriber, kind, {"failure": failures.get(row["name"]), **row}, digests)
            for kind, rows in _KINDS.items()
            for row in report[rows]
            if given.get("kind") in (None, kind)
            and given.get("state") in (None, _state(row))
            and given.get("q", "").casefold() in row["name"].casefold()
        ]
        note = "" if report["workers"] or report["simulated"] else "No worker is running."
        if reached := when(report["reached"]):
            note = format_html("{} Time has reached {}.", note, reached)
        return Listing(lines, None, note)

    def to_confirm(self, operator: Operator, verb: str, identity: Identity) -> Line:
        name, _, listed, _, _ = identity
        if verb != "skip":
            return super().to_confirm(operator, verb, identity)
        work = _failed_as_shown(operator, identity)
        return Line([f"{name}: {len(work):,} failed"], (name, "", listed, NEVER, _digest(work)))

    def act(self, operator: Operator, verb: str, identity: Identity) -> str | None:
        name, _, listed, _, _ = identity
        if verb == "trigger":
            blocking(operator.trigger)(name, unless_since=listed)
            return None
        if verb in ("retry", "skip"):
            work = _failed_as_shown(operator, identity)
            count = blocking(getattr(operator, verb))(name, work)
            outcome = "retried" if verb == "retry" else "skipped"
            return f"{name}: {len(work):,} had failed, and {count:,} of those are {outcome}."
        done = (
            blocking(operator.pause)(name)
            if verb == "pause"
            else blocking(operator.resume)(name, unless_since=listed)
        )
        if called_off := done.get("called_off"):
            return f"{name}: {called_off:,} of its triggers and reruns had not run, and will not."
        if done["was_paused"] == (verb == "pause"):
            raise ValueError("it is paused already" if verb == "pause" else "it is not paused")
        return None

    def _line(
        self, request: HttpRequest, subscriber: Subscriber, kind: str, row: Row, digests: Mapping[str, str]
    ) -> Line:
        name, live, every, late = row["name"], row.get("live"), row.get("every", 1), row.get("lag_seconds")
        size: object = f"over {COUNTED:,}" if live and live > COUNTED else live
        if kind == "countdown":
            size = self.link(request, "key", size, subscriber=subscriber.name, countdown=name)
        cells = (
            self.link(request, "run", name, subscriber=subscriber.name, handler=name),
            kind,
            row.get("declaration") if every == 1 else f"every {every} of {row['declaration']}",
            _state(row),
            size,
            when(row.get("next_due")),
            f"{late:,} s" if late else None,
            when(row.get("last_success")),
            folded(row["failure"] and row["failure"]["error"]),
        )
        return Line(cells, (name, "", host.now(), COUNTED, digests[name]) if name in digests else ())


def _report(view: View) -> tuple[Row, dict[str, str]]:
    """With a digest of each handler's first failed work, by which an action names what it was shown."""
    report = overview(view, COUNTED + 1)
    failing = {row["name"] for rows in _KINDS.values() for row in report[rows] if _is_failing(row)}
    return report, {
        each.name: _digest(failed.find(each, None, COUNTED, view) if each.name in failing else {})
        for each in view.declared.handlers.all
    }


def _failed_as_shown(operator: Operator, identity: Identity) -> Failed:
    """All of a handler's failed work, unless that part of it which the page named has changed."""
    name, _, _, most, digest = identity
    work = blocking(operator.failed)(name)
    if _digest(dict(islice(work.items(), most))) != digest:
        raise ValueError(
            "its failed work has changed since it was shown: look again, and pause it if more keeps failing"
        )
    return work


def _digest(work: Failed) -> str:
    return hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:32]


def _is_failing(row: Row) -> bool:
    return bool(row.get("failure") or row.get("failing") or row.get("given_up"))


def _state(row: Row) -> str:
    if row.get("paused_since"):
        return "paused"
    return "failing" if _is_failing(row) else "active"
