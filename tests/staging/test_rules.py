from pathlib import Path

import pytest
import yaml

from haspassed.cli import haspassed
from haspassed.staging.clock import plan_jump, where_to_resume
from haspassed.staging.messages import Order, State
from haspassed.staging.speeds import format_speed, parse_speed


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("1x", "1x"),
        (" 60 X ", "60x"),
        ("0.5x", "0.5x"),
        ("0", "0"),
        ("1d/1m", "1440x"),
        ("1 Day / min", "1440x"),
    ],
)
def test_a_speed_as_people_write_it(text, shown):
    assert format_speed(parse_speed(text)) == shown


@pytest.mark.parametrize(
    "text",
    ["", "fast", "-1x", "nan", "inf", "1d", "1d/0s", "1d/1m/1s", "400d/1s", "9" * 10**6],
    ids=lambda text: text[:9],
)
def test_a_bad_speed_is_named_briefly(text):
    with pytest.raises(ValueError, match=r"^speed '.{,160}$"):
        parse_speed(text)


@pytest.mark.parametrize(
    ("stored", "reached", "now"),
    [(None, [], None), (None, [5, 9], 9), (7, [], 7), (7, [9, 9], 9), (7, [7, 900], 7), (7, [2], 7)],
)
def test_time_resumes_where_all_are_and_not_where_one_is(stored, reached, now):
    assert where_to_resume(stored, dict(enumerate(reached))) == now


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        (Order(to=99), "never goes backwards"),
        (Order(by=10**12), "past 2199|past 2200"),
        (Order(start=5, by=1), "of shop"),
    ],
)
def test_a_jump_that_cannot_be(order, cause):
    with pytest.raises(ValueError, match=cause):
        plan_jump(order, 100, {"shop": 100})


def test_the_clock_in_compose_waits_for_its_services_and_its_settings_order_nothing(monkeypatch):
    services = yaml.safe_load((Path(__file__).parents[2] / "compose.yaml").read_text())["services"]
    staged = {name: each for name, each in services.items() if each.get("profiles") == ["staging"]}
    clock = staged.pop("staging-clock")
    assert all(each["environment"] == clock["environment"] for each in staged.values())
    for name, value in (clock["environment"] | {"HASPASSED_SPEED": "60x", "HASPASSED_YES": "1"}).items():
        monkeypatch.setenv(name, value)

    def settings(command, *words):
        return haspassed.commands[command].make_context(command, list(words)).params

    found = settings(*clock["command"])
    assert (found["exchange"], found["speed"]) == ("staging", "60x")
    assert [f"staging-{name}" for name in found["wait_for"]] == list(staged)
    assert (settings("advance", "1d")["speed"], settings("reset", "a:b")["yes"]) == (None, False)


def test_version_1_of_the_stored_state_opens():
    state = State.read(
        b'{"version":1,"cursor":1806073200,"rewinds":0,"serial":9,"holding":null,"series":[],'
        b'"declarations":{"day/UTC":"day UTC"},"begun":true,"paced":true,"speed":60.0,"speed_flag":1.0,'
        b'"subscribers":["shop"],"jump":{"id":"a","start":1805986800,"end":1806073200},"jumping":false}'
    )
    assert (state.now, state.speed, state.subscribers, state.jump.end) == (
        1806073200,
        60,
        ["shop"],
        1806073200,
    )
