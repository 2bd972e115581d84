"""Judges a record. It imports nothing from haspassed, and works out what is owed by arithmetic alone."""

import json
from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

# Each series and its period, in the order in which they go out at one instant.
SERIES = {"second": 1, "minute": 60, "fifth": 5, "seventh": 7}
MAX_CATCH_UP = 3600
SUBSCRIBERS_REFUSE_BEYOND = 300

# What app.py declares: each tick handler's period, and the countdowns that its run at an instant starts.
HANDLERS = {"each_second": 1, "every_third": 3, "each_twentieth": 20}


def started_by(handler, instant):
    if handler == "each_second":
        batch = [("batch", f"{instant}-{n}", instant + 4) for n in range(25)] if instant % 10 == 0 else []
        return [("once", str(instant), instant + 3), *batch]
    if handler == "each_twentieth":
        return [("repeating", str(instant), instant + delay) for delay in (2, 4, 6, 8, 10)]
    return []


class Violation(NamedTuple):
    rule: str
    detail: str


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
        *_effects_happen_once(record),
        *_effects_are_in_order(record),
        *_no_effect_is_early(record),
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
        if end % period or found != (_name(end, rank), _text(end - period), end // period):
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
        for end, rank in sorted(_owed(int(rewound) + 1, record.through) - on_time):
            yield Violation("missing tick", f"{_name(end, rank)} did not come again after the rewind")


def _no_tick_is_early(record, heard):
    for end, rank, received, _ in heard:
        if end > _furthest_belief(record, received):
            yield Violation("early tick", f"{_name(end, rank)} by {end - received:.3f} s")


def _furthest_belief(record, moment):
    """The latest time that any clock has had cause to believe by a moment."""
    beliefs = (
        min(moment, step.ended) + step.error
        for step in record.steps
        if step.began <= moment and step.error <= MAX_CATCH_UP
    )
    return max([moment, *beliefs])


def _first_deliveries_are_in_order(heard):
    latest = (0, 0)
    for tick in dict.fromkeys(tick[:2] for tick in heard):
        if tick < latest:
            yield Violation("tick out of order", f"{_name(*tick)} after {_name(*latest)}")
        latest = max(latest, tick)


def _effects_happen_once(record):
    done = Counter(effect[1:] for effect in record.effects)
    allowed, owed = set(), set()
    for handler, period in HANDLERS.items():
        instants = [effect.instant for effect in record.effects if effect.handler == handler]
        # A handler that counts every n-th tick is in step with its own first run, and not with the epoch.
        phase = instants[0] if handler == "every_third" and instants else 0
        for instant in range(min([record.began + 1, *instants]), max([record.through, *instants]) + 1):
            if (instant - phase) % period == 0:
                countdowns = started_by(handler, instant)
                allowed.update([(handler, "", instant), *countdowns])
                owed.update(
                    [(handler, "", instant), *(due for due in countdowns if due[2] <= record.through)]
                )
    for effect in sorted(owed - set(done)):
        yield Violation("missing effect", _describe(*effect))
    for effect, times in done.items():
        if effect not in allowed:
            yield Violation("stray effect", _describe(*effect))
        elif times > 1:
            yield Violation("doubled effect", f"{_describe(*effect)}, {times} times")


def _effects_are_in_order(record):
    """Within a handler, or a countdown's key: work that fails leaves the order of the rest."""
    latest = {}
    for _, handler, key, instant in record.effects:
        if instant < latest.setdefault((handler, key), instant):
            yield Violation("effect out of order", _describe(handler, key, instant))
        latest[handler, key] = max(instant, latest[handler, key])


def _no_effect_is_early(record):
    for written, handler, key, instant in record.effects:
        if instant > min(_furthest_belief(record, written), written + SUBSCRIBERS_REFUSE_BEYOND):
            yield Violation(
                "early effect", f"{_describe(handler, key, instant)} by {instant - written:.3f} s"
            )


def _name(end, rank):
    return f"{list(SERIES)[rank]}/UTC/{_text(end)}"


def _describe(handler, key, instant):
    return f"{handler}{key and '/'}{key} at {_text(instant)}"


def _text(instant):
    return f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%dT%H:%M:%SZ}"
