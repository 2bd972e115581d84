"""The checker passes a clean record, and names each way of doctoring one."""

import json
import subprocess
import sys

import pytest

from tests.chaos.checker import check
from tests.chaos.record import Line, Loss, Record, Step
from tests.chaos.records import T, broken, clean_record, effect, text, tick, ticks
from tests.chaos.replica import ROOT


@pytest.fixture
def record():
    return clean_record()


def test_it_loads_nothing_of_the_product():
    code = "import sys, tests.chaos.checker, tests.chaos.record; sys.exit('haspassed' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_clean_record_passes_even_with_ticks_delivered_again(record):
    record.deliveries += ticks(5, 20, received=T + 31)
    assert check(record) == []


def test_a_record_of_nothing_fails():
    assert broken(Record(began=T, through=T + 30)) == {"missing tick", "missing effect", "missing call"}


def test_any_one_tick_is_missed(record):
    whole = record.deliveries
    for lost in whole:
        record.deliveries = [each for each in whole if each != lost]
        assert check(record) == [("missing tick", json.loads(lost.body)["id"])]


def test_an_effect_is_missed_and_none_may_be_doubled(record):
    whole = record.effects
    for n, each in list(enumerate(whole))[::7]:
        record.effects = whole[:n] + whole[n + 1 :]
        assert broken(record) - {"out of order"} == {"missing effect"}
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
        (Step(T + 10, T + 29, 301), 1, False),  # a leap that was corrected in time
        (Step(T + 10, T + 40, 301), 1, False),  # or has not stood long enough yet
        (Step(T + 8, T + 40, 301), 1, True),
    ],
)
def test_only_a_hosts_own_error_excuses_being_early(record, step, early_by, allowed):
    record.steps = [step] if step else []
    record.deliveries.append(tick("second", T + 30, received=T + 30 - early_by))
    record.effects[-1] = record.effects[-1]._replace(written=T + 30 - early_by)
    assert broken(record) == (set() if allowed else {"early tick", "early effect"})


def test_no_error_excuses_work_more_than_five_minutes_early(record):
    record.steps = [Step(T - 400, T, 600)]
    record.effects[0] = record.effects[0]._replace(written=T + 1 - 301)
    record.visits[0] = record.visits[0]._replace(began=T + 1 - 301)
    assert broken(record) == {"early effect", "early call"}


@pytest.mark.parametrize(("corrected", "allowed"), [(T + 22, True), (T + 15, False)])
def test_once_the_subscribers_host_is_right_again_work_waits_its_time(record, corrected, allowed):
    record.steps = [Step(T - 400, corrected, 600, subscribers_too=True)]
    record.effects[-1] = record.effects[-1]._replace(written=T + 29)
    assert broken(record) == (set() if allowed else {"early effect"})


def test_early_ticks_must_come_again_after_a_rewind(record):
    record.deliveries = ticks(1, 10) + ticks(11, 30, received=T + 10.5)
    record.steps, record.rewinds = [Step(T - 10, T + 11, 600)], [T + 12]
    assert broken(record) == {"missing tick"}
    record.deliveries += ticks(13, 30)
    assert check(record) == []


def test_a_rewind_answers_for_ticks_only_until_the_next_leap(record):
    record.deliveries = ticks(1, 10) + ticks(11, 30, received=T + 10.5) + ticks(13, 20)
    record.steps, record.rewinds = [Step(T - 10, T + 11, 600), Step(T + 20, T + 40, 600)], [T + 12]
    assert check(record) == []
    record.steps[1] = Step(T + 21, T + 40, 600)
    assert broken(record) == {"missing tick"}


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
    assert "missing effect" in broken(record)


@pytest.mark.parametrize(
    "stray",
    [effect("repeating", T + 32, f"t{T + 20}"), effect("every_third", T + 30), effect("once", T + 40, "x")],
)
def test_an_effect_that_nothing_asked_for_is_named(record, stray):
    record.effects.append(stray)
    assert broken(record) == {"stray effect"}


def test_a_process_that_died_fails_the_run(record):
    record.incidents.append("clock0 ended by itself")
    assert check(record) == [("incident", "clock0 ended by itself")]
