"""A clean record of 30 seconds, written out by hand, for the checker's tests to doctor."""

import json

from tests.chaos.checker import check
from tests.chaos.expected import as_text as text
from tests.chaos.record import Delivery, Effect, Record, Visit

T = 1_800_000_000  # 2027-01-15T08:00:00Z
PERIODS = {"second": 1, "minute": 60, "fifth": 5, "seventh": 7}
# At one instant each has a hundredth of a second, in this order.
TURNS = ["settle", "charge", "notify", "once", "remind", "bundle", "batch", "mail"]


def tick(series, end, *, received=None, **changed):
    period = PERIODS[series]
    data = {"series": series, "start": text(end - period), "end": text(end), "sequence": end // period}
    body = json.dumps({"id": f"{series}/UTC/{text(end)}", "data": data | changed})
    return Delivery(received or end + 0.01, body)


def ticks(first, last, received=None):
    return [
        tick(series, end, received=received)
        for end in range(T + first, T + last + 1)
        for series, period in PERIODS.items()
        if end % period == 0
    ]


def visit(handler, instant, key=""):
    began = instant + 0.1 + (TURNS.index(handler) / 100 if handler in TURNS else 0)
    return Visit("subscriber0", handler, str(key), instant, 1, began, began + 0.005, finished=True)


def effect(handler, instant, key=""):
    return Effect(visit(handler, instant).began + 0.001, handler, str(key), instant)


def clean_record():
    shared, many = range(T + 2, T + 31, 4), [(T + n, f"{T + n}-{key}") for n in (10, 20) for key in range(12)]
    with_db = [
        *(("each_second", T + n) for n in range(1, 31)),
        *(("every_third", T + n) for n in range(2, 31, 3)),
        ("each_twentieth", T + 20),
        *(("edited", T + n) for n in (15, 30)),
        *(("once", at + 3, at) for at in shared),
        *(("charge", at + 2, at) for at in shared),
        *(("settle", at + 3, at) for at in shared),
        *((name, at + 4, key) for name in ("bundle", "batch") for at, key in many),
        *(("follow", T + n + 1, f"f{T + n}") for n in range(5, 30, 5)),
        *(("repeating", T + n, f"t{T + 20}") for n in (22, 24, 26, 28, 30)),
    ]
    without = [
        *(("each_fifth", T + n) for n in range(5, 31, 5)),
        *(("notify", at + 2, at) for at in shared),
        *(("remind", at + 3, at) for at in shared),
        *(("mail", at + 5, key) for at, key in many),
    ]
    effects = [effect(*piece) for piece in with_db if piece[1] <= T + 30]
    visits = [visit(*piece) for piece in with_db + without if piece[1] <= T + 30]
    return Record(began=T, through=T + 30, deliveries=ticks(1, 30), effects=effects, visits=visits)


def broken(record):
    return {violation.rule for violation in check(record)}
