import json
import runpy

import pytest

from haspassed import DayHasPassed
from haspassed.testing import FakeClock, HandlerFailed
from tests.cli.test_manage_store import write

APP = """
from haspassed import DayHasPassed, Subscriber

policies = Subscriber("policies", zone="Europe/London", store={store!r})

@policies.on(DayHasPassed)
def close(tick): ...

@policies.countdown("expiry")
def expire(due):
    raise KeyError("no \\x1b[2Jledger")
"""


@pytest.fixture
def inspect(tmp_path, sqlite_url, command_line):
    (tmp_path / "app.py").write_text(APP.format(store=sqlite_url))
    app = runpy.run_path(tmp_path / "app.py")
    with FakeClock(app["policies"], start="2027-03-25T15:00:00Z", store=sqlite_url) as clock:
        app["expire"].start_sync("bad", days=1)
        app["expire"].start_sync("policy-1", days=5, whole=True, repeat=30, payload={"sum": 1})
        with pytest.raises(HandlerFailed):
            clock.tick_sync(DayHasPassed)
    return lambda *arguments, target="app:policies": command_line("inspect", target, *arguments)


def test_positions_countdowns_and_runs(inspect):
    report = json.loads(inspect("--json").stdout)
    [handler], [countdown], [failed] = report["handlers"], report["countdowns"], report["failed_keys"]
    assert (handler["position"], handler["next_due"]) == ("2027-03-26T00:00:00Z", "2027-03-27T00:00:00Z")
    assert (countdown["live"], countdown["overdue"], countdown["failing"]) == (2, 1, 1)
    assert (failed["key"], failed["failure"]["attempts"]) == ("bad", 1)
    assert [(run["name"], run["status"]) for run in report["runs"]] == [
        ("close", "successful"),
        ("expiry", "failed"),
    ]


def test_tables_show_errors_as_text(inspect):
    table, runs = inspect().stdout, inspect("--runs").stdout
    assert "POSITION" in table
    assert "KeyError" in table
    assert "Traceback" in runs
    assert "\x1b" not in table + runs


def test_why_a_key_fires_when_it_does(inspect):
    [found] = json.loads(inspect("--key", "policy-1", "--json").stdout)["keys"]
    assert found["due"] == "2027-03-30T23:00:00Z"
    assert found["why"] == (
        "started at 2027-03-25T15:00:00Z to fire "
        "after 5 whole day-has-passed in Europe/London, then after every 30"
    )


def test_retry_and_skip(inspect):
    assert inspect("--retry", "expiry").returncode == 0
    assert inspect("--skip", "expiry", "--key", "bad").stdout == "skipped: 1\n"
    assert json.loads(inspect("--json").stdout)["countdowns"][0]["live"] == 1


def test_all_failed_keys_are_retried_and_skipping_several_needs_a_yes(inspect, sqlite_url):
    def multiply(tx):
        [bad] = tx.find([("expiry", "bad")]).values()
        tx.put(bad._replace(key=f"k{number}", subject=f"key:k{number}") for number in range(10_499))

    write(sqlite_url, multiply)
    assert inspect("--retry", "expiry").stdout == "retrying: expiry (10,500)\n"
    refused = inspect("--skip", "expiry")
    assert (refused.returncode, "skips 10,500 failed firings" in refused.stderr) == (2, True)
    assert inspect("--skip", "expiry", "--yes").stdout == "skipped: 10500\n"


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("app:policies", ["--skip", "expiri"], "did you mean 'expiry'"),
        ("app:policies", ["--skip", "expiry", "--key", "policy-1"], "no failed key 'policy-1'"),
        ("app.py:policy", [], "did you mean 'policies'"),
        ("ap:policies", [], "no module 'ap'"),
        ("app", [], "not MODULE:SUBSCRIBER"),
    ],
)
def test_a_mistake_is_one_line(inspect, target, arguments, message):
    done = inspect(*arguments, target=target)
    [line] = done.stderr.splitlines()
    assert (done.returncode, message in line) == (2, True)
