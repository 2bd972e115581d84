import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haspassed import DayHasPassed, Tick
from haspassed.events.encoding import BadMessage, decode, encode_answer, encode_question, encode_tick
from haspassed.events.series import Timeline, choose_series
from haspassed.events.stepping import Finished, TimeHasReached
from haspassed.recurrence import UNITS, parse_instant, to_datetime, to_seconds

END = parse_instant("2027-03-28T23:00:00Z")
DAY = {
    "specversion": "1.0",
    "id": "day/Europe/London/2027-03-28T23:00:00Z",
    "source": "/haspassed",
    "type": "day-has-passed",
    "time": "2027-03-28T23:00:00Z",
    "datacontenttype": "application/json",
    "data": {
        "series": "day",
        "zone": "Europe/London",
        "start": "2027-03-28T00:00:00Z",
        "end": "2027-03-28T23:00:00Z",
        "date": "2027-03-28",
        "sequence": 20906,
        "simulated": False,
        "next_end": "2027-03-29T23:00:00Z",
    },
}
NAMED = DAY | {"type": "payroll-has-passed", "data": DAY["data"] | {"series": "payroll"}}
QUESTION = json.loads(encode_question(TimeHasReached(end=END), "1").body)
ANSWER = json.loads(encode_answer(Finished(subscriber="policies", reached=END), "1", "queue").body)

seeded = settings(max_examples=400, derandomize=True, deadline=None, database=None)


def changed(event, data=None, **envelope):
    return json.dumps(event | envelope | {"data": event["data"] | (data or {})}).encode()


def london_day(simulated=False):
    end = to_seconds(END)
    (tick,) = Timeline(choose_series(["day"], ["Europe/London"]), end - 1, simulated=simulated).take(end)
    return tick


def test_the_day_on_which_london_springs_forward_byte_for_byte():
    encoded = encode_tick(london_day())
    assert encoded.body == json.dumps(DAY, separators=(",", ":")).encode()
    assert (encoded.id, encoded.routing_key) == (DAY["id"], "day-has-passed.Europe/London")


def test_a_simulated_tick_differs_in_its_id_and_one_field():
    expected = changed(DAY, {"simulated": True}, id=f"simulated/{DAY['id']}")
    assert json.loads(encode_tick(london_day(simulated=True)).body) == json.loads(expected)


@pytest.mark.parametrize("simulated", [False, True])
def test_every_kind_of_tick_comes_back_as_its_own_model(simulated):
    series = choose_series(UNITS, ["UTC"], [("payroll", "@daily")])
    end = to_seconds(parse_instant("2029-01-01T00:00:00Z"))
    ticks = list(Timeline(series, end - 1, simulated=simulated).take(end))
    assert len({type(tick) for tick in ticks}) == 9
    assert [decode(encode_tick(tick).body) for tick in ticks] == ticks


def test_a_tick_of_an_earlier_release_has_no_next_end():
    data = {name: value for name, value in DAY["data"].items() if name != "next_end"}
    tick = decode(json.dumps(DAY | {"data": data}).encode())
    assert (tick.id, tick.next_end) == (DAY["id"], None)


def test_a_tick_is_frozen():
    with pytest.raises(ValueError, match="frozen"):
        london_day().sequence = 1


@pytest.mark.parametrize(
    "body",
    [
        changed(DAY, {"weather": {"rain": [1]}}, traceparent="00-1"),
        changed(DAY, haspassedversion=1),
        changed(DAY, {"end": "2027-03-29T00:00:00.000+01:00"}),
        json.dumps(DAY, indent=2, sort_keys=True).encode() + b"\r\n",
    ],
)
def test_unknown_fields_and_other_spellings_give_the_same_tick(body):
    tick = decode(body)
    assert (type(tick), tick) == (DayHasPassed, london_day())
    assert encode_tick(tick) == encode_tick(london_day())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "malformed.*JSON"),
        (b"\xff\xfe{}", "malformed.*JSON"),
        (b"[]", "malformed.*object"),
        (b"[" * 60_000, "malformed.*recursion"),
        (changed(DAY) + b" " * 65_536, "oversized.*65536"),
        (changed(DAY, source="/orders"), "foreign.*/orders"),
        (changed(DAY, type="order-placed"), "foreign.*order-placed"),
        (changed(DAY, specversion="0.3"), "malformed.*specversion"),
        (changed(DAY, haspassedversion=2), "haspassedversion is 2.*upgrade haspassed"),
        (b'{"haspassedversion": 2, "all": "else has changed"}', "haspassedversion is 2.*upgrade haspassed"),
        (changed(DAY, haspassedversion=0), "malformed.*haspassedversion"),
        (changed(DAY, type="hour-has-passed"), "malformed.*series"),
        (changed(NAMED, {"series": "bonus"}), "contradict"),
        (changed(DAY, {"simulated": True}), "contradict"),
        (changed(DAY, id="simulated/day"), "contradict"),
        (changed(DAY, {"start": "2027-03-29T00:00:00Z"}), "contradict"),
        (changed(DAY, {"end": "2027-03-28T23:00:00"}), "malformed.*end.*timezone"),
        (changed(DAY, {"end": 1806274800}), "malformed.*end"),
        (changed(DAY, {"sequence": "20906"}), "malformed.*sequence"),
        (changed(DAY, {"sequence": float("nan")}), "malformed.*sequence"),
        (changed(DAY).replace(b"20906", b"9" * 5000), "malformed.*number"),
        (changed(DAY, {"zone": "\ud800"}), "malformed.*JSON"),
        (changed(DAY, {"zone": ""}), "series or zone is empty"),
        (changed(DAY, {"zone": "é" * 111}), "too long for a routing key"),
        (changed(DAY, {"start": "0001-01-01T00:00:00+23:59"}), "outside"),
        (changed(DAY, {"end": "9999-12-31T23:59:59-23:59"}), "outside"),
        (changed(QUESTION, {"end": "9999-12-31T23:59:59Z"}), "outside"),
        (changed(QUESTION, {"simulated": False}), "malformed.*simulated"),
        (changed(ANSWER, {"reached": "0001-01-01T00:00:00Z"}), "outside"),
        (changed(ANSWER, {"next_due": "9999-12-31T23:59:59-23:59"}), "outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_cause(body, cause):
    with pytest.raises(BadMessage, match=cause):
        decode(body)


@pytest.mark.parametrize("filler", ["x", "\N{BOMB}"])
def test_an_answer_with_a_huge_failure_is_still_heard(filler):
    failure = f"'expire' failed\n{filler * 100_000}\nValueError: no such policy"
    encoded = encode_answer(
        Finished(subscriber="s" * 100, reached=END, failure=failure), filler * 255, "queue"
    )
    heard = decode(encoded.body).failure
    assert heard.startswith("'expire' failed\n")
    assert heard.endswith("\nValueError: no such policy")
    assert len(encoded.id.encode()) <= 255


def check_is_refused_or_usable(body):
    """What decode lets through can be turned into seconds and back, and sent again by a replay."""
    with suppress(BadMessage):
        message = decode(body)
        try:
            for name in "start", "end", "reached", "next_due":
                if moment := getattr(message, name, None):
                    assert to_datetime(to_seconds(moment)) == moment.replace(microsecond=0)
            if isinstance(message, Tick):
                replayed = message.model_copy(update={"simulated": True})
                again = encode_tick(replayed)
                assert decode(again.body) == replayed
                assert max(len(again.id.encode()), len(again.routing_key.encode())) <= 255
            else:
                assert isinstance(message, TimeHasReached | Finished)
        except BadMessage as error:
            raise AssertionError("it was taken once and refused the second time") from error


events = st.sampled_from([DAY, NAMED, QUESTION, ANSWER])
instants = st.builds(
    "{}{}".format,
    st.sampled_from(
        ["0000-01-01T00:00:00", "0001-01-01T00:00:00", "9999-12-31T23:59:59.999999", "2027-03-28T23:59:60"]
    )
    | st.datetimes().map(lambda moment: moment.isoformat()),
    st.sampled_from(["Z", "", "+23:59", "-23:59", "+24:00"]),
)
# As JSON text, since Python cannot write some of these.
values = st.one_of(
    st.sampled_from(
        ["null", "true", "{}", "NaN", "-Infinity", "1e999", "-0.0", '"\\ud800"', '"\\udc00\\u0000"']
    ),
    st.sampled_from([1, 19, 20, 400, 4300, 4301, 20_000]).map(lambda digits: "9" * digits),
    st.sampled_from([1, 100, 198, 199, 200, 201, 5000]).map(lambda depth: "[" * depth + "]" * depth),
    st.integers(0, 300).map(lambda length: json.dumps("é" * length)),
    (instants | st.text() | st.integers() | st.floats()).map(json.dumps),
)


@seeded
@given(st.binary())
def test_any_bytes_are_a_message_or_refused(body):
    check_is_refused_or_usable(body)


@seeded
@given(events, st.integers(0, 400), st.integers(0, 4), st.binary(max_size=4))
def test_an_event_with_damaged_bytes_is_a_message_or_refused(event, position, lost, added):
    body = changed(event)
    position %= len(body)
    check_is_refused_or_usable(body[:position] + added + body[position + lost :])


@seeded
@given(events, values)
def test_an_event_with_any_value_in_any_field_is_a_message_or_refused(event, value):
    marked = [event | {name: "HERE"} for name in [*event, "haspassedversion", "unknown"]]
    marked += [event | {"data": event["data"] | {name: "HERE"}} for name in [*event["data"], "unknown"]]
    for each in marked:
        check_is_refused_or_usable(json.dumps(each).replace('"HERE"', value).encode())
