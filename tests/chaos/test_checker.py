"""The checker passes a clean record, and names each way of doctoring one."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.chaos.checker import check
from tests.chaos.record import Delivery, Effect, Line, Loss, Record, Step
from tests.chaos.replica import ROOT

T = 1_800_000_000  # 2027-01-15T08:00:00Z
PERIODS = {"second": 1, "minute": 60, "fifth": 5, "seventh": 7}


def text(instant):
    return datetime.fromtimestamp(instant, UTC).isoformat().replace("+00:00", "Z")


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


def effect(handler, instant, key=""):
    return Effect(instant + 0.1, handler, str(key), instant)


@pytest.fixture
def record():
    effects = [
        *(effect("each_second", T + n) for n in range(1, 31)),
        *(effect("every_third", T + n) for n in range(2, 31, 3)),
        effect("each_twentieth", T + 20),
        *(effect("once", T + n + 3, T + n) for n in range(1, 28)),
        *(effect("batch", T + n + 4, f"{T + n}-{key}") for n in (10, 20) for key in range(25)),
        *(effect("repeating", T + n, T + 20) for n in (22, 24, 26, 28, 30)),
    ]
    return Record(began=T, through=T + 30, deliveries=ticks(1, 30), effects=effects)


def broken(record):
    return {violation.rule for violation in check(record)}


def test_it_loads_nothing_of_the_product():
    code = "import sys, tests.chaos.checker, tests.chaos.record; sys.exit('haspassed' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_clean_record_passes_even_with_ticks_delivered_again(record):
    record.deliveries += ticks(5, 20, received=T + 31)
    assert check(record) == []


def test_a_record_of_nothing_fails():
    assert broken(Record(began=T, through=T + 30)) == {"missing tick", "missing effect"}


def test_any_one_tick_is_missed(record):
    whole = record.deliveries
    for lost in whole:
        record.deliveries = [each for each in whole if each != lost]
        assert check(record) == [("missing tick", json.loads(lost.body)["id"])]


def test_any_one_effect_is_missed_and_none_may_be_doubled(record):
    whole = record.effects
    for n, each in enumerate(whole):
        record.effects = whole[:n] + whole[n + 1 :]
        assert broken(record) == {"missing effect"}
        record.effects = [*whole[:n], each, *whole[n:]]
        assert broken(record) == {"doubled effect"}


def test_any_two_first_deliveries_may_not_change_places(record):
    whole = record.deliveries
    for n in range(len(whole) - 1):
        record.deliveries = [*whole[:n], whole[n + 1], whole[n], *whole[n + 2 :]]
        assert broken(record) == {"tick out of order"}


@pytest.mark.parametrize("changed", [{"sequence": 1}, {"start": text(T)}, {"zone": "other bytes"}])
def test_a_tick_must_say_the_right_thing_each_time(record, changed):
    record.deliveries.append(tick("second", T + 9, **changed))
    assert broken(record) == {"wrong tick"}


@pytest.mark.parametrize(
    ("step", "early_by", "allowed"),
    [
        (None, 0.001, False),
        (Step(T + 20, T + 29, 3), 3, True),
        (Step(T + 20, T + 29, 3), 3.1, False),  # by more than the host's error
        (Step(T + 29.5, T + 40, 3), 1, False),  # before the step
        (Step(T + 20, T + 26, 3), 1, False),  # further than that host ever got
        (Step(T + 20, T + 29, -3), 1, False),
        (Step(T + 20, T + 29, 3601), 1, False),  # past --max-catch-up nothing may go out
    ],
)
def test_only_a_hosts_own_error_excuses_being_early(record, step, early_by, allowed):
    record.steps = [step] if step else []
    record.deliveries.append(tick("second", T + 30, received=T + 30 - early_by))
    record.effects[-1] = record.effects[-1]._replace(written=T + 30 - early_by)
    assert broken(record) == (set() if allowed else {"early tick", "early effect"})


def test_no_error_excuses_an_effect_more_than_five_minutes_early(record):
    record.steps = [Step(T - 400, T, 600)]
    record.effects[-1] = record.effects[-1]._replace(written=T + 30 - 301)
    assert broken(record) == {"early effect"}


def test_early_ticks_must_come_again_after_a_rewind(record):
    record.deliveries = ticks(1, 10) + ticks(11, 30, received=T + 10.5)
    record.steps, record.rewinds = [Step(T + 10, T + 11, 600)], [T + 12]
    assert broken(record) == {"missing tick"}
    record.deliveries += ticks(13, 30)
    assert check(record) == []


def test_a_gap_needs_a_destroyed_cursor_and_a_line_in_the_log(record):
    record.deliveries = ticks(1, 10) + ticks(15, 30)
    record.log = [Line(T, "clock0", "a gap"), Line(T + 14.5, "subscriber0", "a gap")]
    record.losses = [Loss(T + 10, T + 16)]
    assert broken(record) == {"silent gap"}
    record.log.append(Line(T + 14.5, "clock1", "a gap"))
    assert check(record) == []
    record.losses = [Loss(T + 12, T + 16)]
    assert broken(record) == {"missing tick"}


def test_a_destroyed_cursor_excuses_no_subscriber(record):
    record.losses, record.log = [Loss(T + 10, T + 16)], [Line(T + 14.5, "clock1", "a gap")]
    record.effects.remove(effect("each_second", T + 12))
    assert broken(record) == {"missing effect"}


def test_a_handlers_effects_may_not_change_places(record):
    record.effects[3:5] = record.effects[4], record.effects[3]
    assert broken(record) == {"effect out of order"}


@pytest.mark.parametrize(
    "stray", [effect("repeating", T + 32, T + 20), effect("every_third", T + 30), effect("once", T + 40, "x")]
)
def test_an_effect_that_nothing_asked_for_is_named(record, stray):
    record.effects.append(stray)
    assert broken(record) == {"stray effect"}


def test_a_process_that_died_fails_the_run(record):
    record.incidents.append("clock0 ended by itself")
    assert check(record) == [("incident", "clock0 ended by itself")]
