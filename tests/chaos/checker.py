"""Judges a record. It imports nothing from haspassed, and works out what is owed by arithmetic alone."""

import json
from datetime import datetime
from typing import NamedTuple

from tests.chaos.expected import EVENTS, Violation, as_text, piece_of
from tests.chaos.work_checker import check_work

# Each series and its period, in the order in which they go out at one instant.
SERIES = {"second": 1, "minute": 60, "fifth": 5, "seventh": 7}
MAX_CATCH_UP = 3600
SUBSCRIBERS_REFUSE_BEYOND = 300
LEAP = 300
ACCEPT_LEAP_AFTER = 20
SETTLING = 10  # for work that was claimed while its host was ahead


class Heard(NamedTuple):
    end: int
    rank: int
    received: float
    body: str


def check(record):
    """Every way in which the record breaks a promise."""
    heard = read_ticks(record)
    return [
        *(Violation("incident", text) for text in record.incidents),
        *_ticks_are_right(heard),
        *_no_tick_is_missing(record, heard),
        *_no_tick_is_early(record, heard),
        *_first_deliveries_are_in_order(heard),
        *_no_work_is_early(record),
        *check_work(record),
    ]


def read_ticks(record):
    heard = []
    for received, body in record.deliveries:
        data = json.loads(body)["data"]
        end = int(datetime.fromisoformat(data["end"]).timestamp())
        heard.append(Heard(end, list(SERIES).index(data["series"]), received, body))
    return heard


def missing_ticks(record, heard):
    first = min([record.began + 1, *(tick.end for tick in heard)])
    last = max([record.through, *(tick.end for tick in heard)])
    return sorted(_owed(first, record.through, last) - {tick[:2] for tick in heard})


def _owed(first, through, last=0):
    """Every tick through one instant, and every tick before a later one that was heard."""
    return {
        (end, rank)
        for end in range(first, max(through + 1, last))
        for rank, period in enumerate(SERIES.values())
        if end % period == 0
    }


def _ticks_are_right(heard):
    bodies = {}
    for end, rank, _, body in heard:
        event, period = json.loads(body), list(SERIES.values())[rank]
        found = event["id"], event["data"]["start"], event["data"]["sequence"]
        if end % period or found != (_name(end, rank), as_text(end - period), end // period):
            yield Violation("wrong tick", body)
        elif bodies.setdefault((end, rank), body) != body:
            yield Violation("wrong tick", f"{_name(end, rank)} came again with other bytes")


def _no_tick_is_missing(record, heard):
    for end, rank in missing_ticks(record, heard):
        loss = next((loss for loss in record.losses if loss.after <= end <= loss.ended), None)
        if loss is None:
            yield Violation("missing tick", _name(end, rank))
        elif not any(
            line.source.startswith("clock") and "gap" in line.text and end <= line.read <= loss.ended
            for line in record.log
        ):
            yield Violation("silent gap", _name(end, rank))
    on_time = {tick[:2] for tick in heard if tick.received >= tick.end}
    for rewound in record.rewinds:
        until = min([record.through, *(int(step.began) for step in record.steps if step.began > rewound)])
        for end, rank in sorted(_owed(int(rewound) + 1, until) - on_time):
            yield Violation("missing tick", f"{_name(end, rank)} did not come again after the rewind")


def _no_tick_is_early(record, heard):
    for end, rank, received, _ in heard:
        if end > _furthest_belief(record.steps, received):
            yield Violation("early tick", f"{_name(end, rank)} by {end - received:.3f} s")


def _furthest_belief(steps, moment):
    """The latest time that any clock has had cause to believe by a moment. A leap must stand first."""
    beliefs = (
        min(moment, step.ended) + step.error
        for step in steps
        if step.error <= MAX_CATCH_UP
        and step.began + (ACCEPT_LEAP_AFTER if step.error > LEAP else 0) <= min(moment, step.ended)
    )
    return max([moment, *beliefs])


def _first_deliveries_are_in_order(heard):
    latest = (0, 0)
    for tick in dict.fromkeys(tick[:2] for tick in heard):
        if tick < latest:
            yield Violation("tick out of order", f"{_name(*tick)} after {_name(*latest)}")
        latest = max(latest, tick)


def _no_work_is_early(record):
    effects = [("early effect", effect.written, effect) for effect in record.effects if effect.verb == "run"]
    for rule, moment, row in *effects, *(("early call", visit.began, visit) for visit in record.visits):
        if row.handler != EVENTS and row.instant > _furthest_work(record, moment):
            yield Violation(rule, f"{piece_of(row)} by {row.instant - moment:.3f} s")


def _furthest_work(record, moment):
    """A subscriber whose host is right refuses a tick that is far ahead, or stops trusting it."""
    alone = [step for step in record.steps if not step.subscribers_too]
    shared = [step for step in record.steps if step.subscribers_too and moment <= step.ended + SETTLING]
    return max(
        min(_furthest_belief(alone, moment), moment + SUBSCRIBERS_REFUSE_BEYOND),
        _furthest_belief(shared, moment),
    )


def _name(end, rank):
    return f"{list(SERIES)[rank]}/UTC/{as_text(end)}"
