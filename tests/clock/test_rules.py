from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haspassed.clock.rules import declare, difference, next_batch, reason_to_hold, renewal_period
from haspassed.clock.status import Status
from haspassed.events.series import Timeline, choose_series
from haspassed.rabbitmq.checkpoint import Checkpoint
from haspassed.recurrence import to_seconds

MIDNIGHT = 1_798_761_600  # 2027-01-01T00:00:00Z
HOUR = timedelta(hours=1)


@pytest.mark.parametrize("behind", [-2, 0, 3600, 3600.9])
def test_a_little_skew_and_the_whole_of_max_catch_up_are_allowed(behind):
    assert reason_to_hold(MIDNIGHT, MIDNIGHT + behind, HOUR) is None


@pytest.mark.parametrize(("behind", "advice"), [(-2.1, "haspassed rewind"), (3601, "--max-catch-up (1h)")])
def test_beyond_them_the_clock_holds_and_says_what_to_do(behind, advice):
    reason = reason_to_hold(MIDNIGHT, MIDNIGHT + behind, HOUR)
    assert "2027-01-01T00:00:00Z" in reason
    assert advice in reason


@pytest.mark.parametrize(("behind", "reason"), [(0, None), (300, None), (301, "it leapt")])
def test_a_leap_is_a_reason_to_hold_unless_it_ends_near_the_cursor(behind, reason):
    assert reason_to_hold(MIDNIGHT, MIDNIGHT + behind, HOUR, "it leapt") == reason


@pytest.mark.parametrize("limit", [1, 10, 86400 * 30])
def test_the_cursor_is_renewed_within_max_catch_up_and_the_least_consumer_timeout(limit):
    assert 0 < renewal_period(timedelta(seconds=limit)) < min(limit, 60) / 2


@settings(derandomize=True, max_examples=40, deadline=None)
@given(size=st.integers(1, 40), span=st.integers(0, 9000))
def test_a_new_leader_after_every_batch_publishes_what_one_leader_would(size, span):
    series = choose_series(["minute", "hour", "day"], ["UTC", "Europe/London"])
    cursor, published = MIDNIGHT - 3000, []
    now = cursor + span
    expected = list(Timeline(series, cursor).take(now))
    while cursor < now:
        ticks, cursor = next_batch(Timeline(series, cursor), now, size)
        assert len(ticks) < size + len(series)
        assert all(to_seconds(tick.end) <= cursor <= now for tick in ticks)
        published += ticks
    assert published == expected


def declared(checkpoint, units=(), zones=("UTC",), **named):
    return declare(checkpoint, choose_series(units, zones, named.items()))


def test_units_come_and_go_and_names_are_remembered():
    first = declared(Checkpoint(cursor=7), ["day"], payroll="0 9 25 * *")
    second = declared(first, ["hour"], ["Asia/Tokyo"])
    assert (second.cursor, second.series) == (7, ["hour/Asia/Tokyo"])
    assert set(second.declarations) == {"hour/Asia/Tokyo", "payroll/UTC"}
    with pytest.raises(ValueError, match=r"'payroll' was declared as '.* 9 25 .* a new name"):
        declared(second, payroll="0 9 26 * *")


@pytest.mark.parametrize(
    ("unit", "since", "reason"),
    [
        ("second", 21, None),
        ("second", 22, "second/UTC/2027-01-01T00:00:01Z is overdue"),
        ("year", 40, None),
        ("year", 41, "the leader is not moving the cursor"),
        ("year", -2, None),
        ("year", -3, "the cursor is in the future"),
    ],
)
def test_status_allows_for_a_failover_and_no_more(unit, since, reason):
    status = Status(True, 0, declared(Checkpoint(cursor=MIDNIGHT), [unit]))
    assert status.stopped(MIDNIGHT + since) == reason


def test_time_has_stopped_without_a_leader_or_a_checkpoint():
    assert Status(False, 0, Checkpoint(cursor=MIDNIGHT)).stopped(MIDNIGHT) == "no clock holds the lease"
    assert Status(True, 0, None).stopped(MIDNIGHT) == "the clock has not written a checkpoint"


def test_a_replica_with_other_series_can_say_how_they_differ():
    published = choose_series(["day"], ["UTC"], [("pay", "0 9 25 * *")])
    checkpoint = declare(Checkpoint(cursor=MIDNIGHT), published)
    assert difference(checkpoint, published) is None
    assert (
        difference(checkpoint, choose_series(["hour", "day"], ["UTC"])) == "stop pay/UTC and start hour/UTC"
    )
