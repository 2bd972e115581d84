import pytest

from haspassed import DayHasPassed, HourHasPassed, MinuteHasPassed, Subscriber
from haspassed.events.encoding import encode_question, encode_tick
from haspassed.events.series import unit_series
from haspassed.events.stepping import TimeHasReached
from tests.subscriber.rig import seconds

NOW = seconds("2027-03-26T00:00:00Z")


def tick(unit="minute", end=NOW, simulated=False):
    series = unit_series(unit, "UTC")
    return encode_tick(series.tick(next(series.periods(end - 1)), simulated)).body


@pytest.fixture
def subscriber():
    return Subscriber("policies", zone="UTC")


@pytest.mark.parametrize(
    ("body", "simulated", "reason"),
    [
        (b"\xff", False, "malformed"),
        (tick().replace(b"/haspassed", b"/shop"), False, "foreign"),
        (tick() + b" " * 65536, False, "oversized"),
        (tick(simulated=True), False, "simulated"),
        (encode_question(TimeHasReached(end=None), "1").body, False, "simulated"),
        (tick(), True, "real"),
        (tick("second", NOW + 301), False, "future"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_message_not_to_act_on_is_logged_and_counted(subscriber, caplog, body, simulated, reason):
    assert subscriber._runtime.checks.admit(body, NOW, simulated=simulated) is None
    assert subscriber._runtime.checks.dropped == {reason: 1}
    assert reason in caplog.text
    assert subscriber._runtime.checks.admit(
        tick(end=NOW + 300, simulated=simulated), NOW, simulated=simulated
    )


def test_a_flood_is_counted_in_full_and_logged_in_part(subscriber, caplog):
    for second in range(100):
        subscriber._runtime.checks.admit(b"junk", NOW + second, simulated=False)
    assert (subscriber._runtime.checks.dropped["malformed"], len(caplog.records)) == (100, 20)


@pytest.mark.parametrize(("unit", "patient", "too_long"), [("minute", 120, 130), ("day", 90_000, 96_000)])
def test_silence_is_judged_by_the_finest_series_and_warned_of_once(
    subscriber, caplog, unit, patient, too_long
):
    watch = subscriber._runtime.checks
    watch.admit(tick(unit), NOW, simulated=False)
    watch.admit(tick("day"), NOW, simulated=False)
    watch.check_silence(NOW + patient)
    assert not caplog.records
    watch.check_silence(NOW + too_long)
    watch.check_silence(NOW + 2 * too_long)
    assert [f"no tick for {too_long} s" in message for message in caplog.messages] == [True]


def test_a_handler_finer_than_the_clock_is_warned_of_once(subscriber, caplog):
    subscriber.on(MinuteHasPassed, name="minutes")(repr)
    subscriber.schedule("*/10 9 * * *", name="mornings")(repr)
    subscriber.every(60, MinuteHasPassed, name="sixty minutes")(repr)
    subscriber.on(HourHasPassed, name="hours")(repr)
    subscriber.on(DayHasPassed, name="days")(repr)
    for unit in "hour", "day", "hour":
        subscriber._runtime.checks.admit(tick(unit), NOW, simulated=False)
    assert [message.split("'")[1] for message in caplog.messages] == ["minutes", "mornings"]
