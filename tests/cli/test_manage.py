"""The verbs as people and scripts use them. The store follows a fake clock, through London's clock change."""

import json
import os
import pty
import runpy
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from haspassed.cli import manage_rerun
from haspassed.stores import make_store
from haspassed.stores.store import blocking
from haspassed.testing import FakeClock, HandlerFailed

APP = """
from haspassed import DayHasPassed, Subscriber

billing = Subscriber("billing", zone="Europe/London", store={store!r})
seen = []

@billing.on(DayHasPassed)
def close(tick):
    seen.append(str(tick.date))

@billing.schedule("0 9 * * *", zone="Asia/Tokyo")
def report(tick): ...

@billing.countdown("expiry")
def expire(due):
    if due.payload:
        raise KeyError(due.payload)
    seen.append(due.key)
"""
NASTY = "postgresql://app:s3cret@db/x \u202e\x1b[2J"


@pytest.fixture
def app(tmp_path, sqlite_url):
    (tmp_path / "app.py").write_text(APP.format(store=sqlite_url))
    app = SimpleNamespace(**runpy.run_path(tmp_path / "app.py"))

    def advance(**duration):
        """Gives what ran."""
        app.seen.clear()
        with FakeClock(app.billing, store=sqlite_url) as clock:
            clock.advance_sync(**duration)
        return app.seen

    with FakeClock(app.billing, start="2027-03-25T15:00:00Z", store=sqlite_url) as clock:
        app.expire.start_sync("policy-1", days=6, group="customer-7")
        app.expire.start_sync("policy-2", days=7)
        clock.advance_sync(days=5)
    app.advance = advance
    return app


@pytest.fixture
def manage(app, command_line):
    return lambda *arguments: command_line("manage", "app:billing", *arguments)


@pytest.fixture
def ask(manage):
    def ask(*arguments):
        done = manage(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask


@pytest.fixture
def terminal(monkeypatch):
    """Types a line on a real terminal."""
    ours, theirs = pty.openpty()
    with open(theirs) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield lambda line: os.write(ours, f"{line}\n".encode())
    os.close(ours)


def rename_in_code(tmp_path, old, new):
    (tmp_path / "app.py").write_text((tmp_path / "app.py").read_text().replace(old, new))


def test_what_comes_next_is_in_each_handlers_zone(manage, ask):
    assert manage("upcoming").stdout.splitlines() == [
        "AT                         NAME    KEY       GROUP       STATE",
        "2027-03-31T00:00:00+01:00  close   -         -           waiting",
        "2027-03-31T00:00:00+01:00  expiry  policy-1  customer-7  waiting",
        "2027-03-31T09:00:00+09:00  report  -         -           waiting",
    ]
    assert ask("upcoming", "--within", " 1 week", "--group", "customer-7") == [
        {
            "at": "2027-03-30T23:00:00Z",
            "name": "expiry",
            "key": "policy-1",
            "group": "customer-7",
            "state": "waiting",
            "zone": "Europe/London",
            "local": "2027-03-31T00:00:00+01:00",
        }
    ]
    assert manage("upcoming", "--within", "1h").stdout == "nothing is due within 1h\n"


def test_a_list_that_is_cut_short_says_so(manage):
    cut, whole = (manage("upcoming", "--limit", limit, "--json") for limit in (2, 3))
    assert (len(json.loads(cut.stdout)), "only the first 2" in cut.stderr, whole.stderr) == (2, True, "")


@pytest.mark.parametrize(
    "since",
    ["1d", "24 Hours ago", "2027-03-30", " 2027-03-30 0:00\r", "20270330", "2027-03-29t23:00z"],
)
def test_a_time_however_it_is_typed(ask, since):
    [run] = ask("runs", "close", "--since", since)
    assert (run["local"], run["status"]) == ("2027-03-30T00:00:00+01:00", "successful")


def test_a_time_with_no_offset_is_in_the_handlers_zone(ask, manage):
    assert len(ask("runs", "report", "--since", "2027-03-30T09:00")) == 1
    assert manage("runs", "report", "--since", "2027-03-30T09:01").stdout == "the history has no such run\n"
    assert len(ask("runs", "--since", "999999999d")) == 10


def test_an_empty_key_does_not_mean_every_key(app, manage, command_line):
    for done in manage("runs", "--key", ""), command_line("inspect", "app:billing", "--key", ""):
        assert "close" not in done.stdout


def test_pause_and_resume(app, manage, command_line):
    assert manage("pause", "close").stdout == "'close' is paused since 2027-03-30T16:00:00+01:00\n"
    assert "already" in manage("pause", "close").stdout
    assert app.advance(days=2) == ["policy-1", "policy-2"]
    assert "paused since 2027-03-30T16:00:00+01:00" in command_line("inspect", "app:billing").stdout
    assert manage("resume", "close").stdout == "'close' is resumed\n"
    assert app.advance(seconds=1) == ["2027-03-30", "2027-03-31"]
    assert manage("resume", "close").stdout == "'close' was not paused\n"


def test_what_drops_or_repeats_work_is_refused_with_no_terminal_and_no_yes(
    app, manage, tmp_path, monkeypatch
):
    manage("pause", "close")
    manage("pause", "expiry")
    app.advance(days=2)
    rename_in_code(tmp_path, "def report", "def summary")
    monkeypatch.setenv("HASPASSED_YES", "true")
    before = (tmp_path / "store.db").read_bytes()
    for arguments, plan in {
        "resume close --skip-missed": "2 ticks (ending from 2027-03-31T00:00:00+01:00 through 2027-04-01T00:",
        "resume expiry --skip-missed": "skips 2 due keys of 'expiry'",
        "rerun close --from 2027-03-28 --to 2027-03-28": "runs 1 tick (ending 2027-03-28T00:00:00Z) of",
        "forget report --json": "removes the position 2027-04-01T01:00:00+01:00 of 'report'",
    }.items():
        done = manage(*arguments.split())
        assert (done.returncode, done.stdout) == (2, "")
        assert plan in done.stderr
        assert done.stderr.endswith("give --yes to do it\n")
    assert (tmp_path / "store.db").read_bytes() == before


def test_on_a_terminal_it_asks(app, manage, terminal):
    rerun = "rerun", "close", "--from", "2027-03-27", "--to", "2027-03-29"
    terminal("")
    done = manage(*rerun)
    assert "This runs 3 ticks" in done.stderr
    assert (done.returncode, app.advance(seconds=1)) == (1, [])
    terminal("Y")
    assert manage(*rerun).returncode == 0
    assert app.advance(seconds=1) == ["2027-03-26", "2027-03-27", "2027-03-28"]


def test_what_was_missed_is_skipped(app, ask):
    for name in "close", "expiry":
        ask("pause", name)
    app.advance(days=1)
    for name in "close", "expiry":
        assert ask("resume", name, "--skip-missed", "--yes") == {
            "name": name,
            "was_paused": True,
            "skipped": 1,
        }
    assert app.advance(days=1) == ["2027-03-31", "policy-2"]


def test_a_trigger_and_a_rerun_wait_in_the_store_for_a_replica(app, manage, ask, command_line):
    for arguments in ["close"], ["expiry", "--key", "policy-2"]:
        done = manage("trigger", *arguments)
        assert (done.returncode, "no replica is running" in done.stderr) == (0, True)
    assert ask("rerun", "close", "--from", "2d", "--to", "Now", "--yes") == {
        "name": "close",
        "count": 2,
        "first": "2027-03-28T23:00:00Z",
        "last": "2027-03-29T23:00:00Z",
        "left": 2,
    }
    assert "3 extra runs waiting" in command_line("inspect", "app:billing").stdout
    assert sorted(app.advance(seconds=1)) == ["2027-03-28", "2027-03-29", "2027-03-30", "policy-2"]


def test_a_rerun_does_not_wait_for_a_replica_that_was_killed(manage, sqlite_url, monkeypatch):
    monkeypatch.setattr(manage_rerun, "LONGEST_SILENCE", 0.15)
    blocking(make_store(sqlite_url, "haspassed_").write)("billing", lambda tx: tx.beat(7))
    done = manage("rerun", "close", "--from", "2d", "--to", "now", "--yes")
    assert (done.returncode, done.stderr.splitlines()) == (
        0,
        ["0 of 2 ticks run again", f"haspassed: {manage_rerun.NO_REPLICA}"],
    )


def test_keys_are_renamed_and_those_that_stay_are_a_failure(app, manage, ask, tmp_path, command_line):
    rename_in_code(tmp_path, '"expiry"', '"lapse"')
    assert "undeclared, so nothing runs" in command_line("inspect", "app:billing").stdout
    runpy.run_path(tmp_path / "app.py")["expire"].start_sync("policy-2", days=30)
    done = manage("rename", "expiry", "lapse")
    assert (done.returncode, done.stdout) == (1, "moved 1 key from 'expiry' to 'lapse'\n")
    assert "'expiry' still has 1 key" in done.stderr
    assert manage("forget", "expiry", "--yes").stdout == "removed 1 key of 'expiry'\n"
    keys = [
        (row["name"], row["key"], row["at"][:10]) for row in ask("upcoming", "--within", "40d") if row["key"]
    ]
    assert keys == [("lapse", "policy-1", "2027-03-30"), ("lapse", "policy-2", "2027-04-28")]


def test_users_text_is_escaped_and_no_password_is_printed(app, command_line):
    key = "a\u202e\x1b[2J\nb"
    app.expire.start_sync(key, days=1, group=key, payload={"key": NASTY})
    outputs = [command_line("manage", "app:billing", "upcoming")]
    with suppress(HandlerFailed):
        app.advance(days=1)
    for form in [], ["--json"]:
        for words in ["upcoming"], ["runs"], ["runs", "--key", key], ["trigger", "expiry", "--key", key]:
            with suppress(HandlerFailed):
                app.advance(minutes=1)  # so that the key is not still waiting from its last trigger
            outputs.append(command_line("manage", "app:billing", *words, *form))
        for words in [], ["--runs"], ["--key", key]:
            outputs.append(command_line("inspect", "app:billing", *words, *form))
    for done in outputs:
        assert r"a\u202e" in done.stdout, done
        assert [bad for bad in ("s3cret", "\u202e", "\x1b", "\nb") if bad in done.stdout + done.stderr] == []
    assert json.loads(outputs[-1].stdout)["keys"][0]["key"] == key


def test_mistakes_are_one_line_that_names_the_cause(manage, command_line):
    rerun = "rerun close --yes --from"
    for arguments, cause in {
        "pause clos": "did you mean 'close'? The names are close, expiry, report",
        "runs nothing": "use one of close, expiry, report",
        "paws close": "No such command 'paws'",
        "trigger expiry": "needs the key",
        "trigger expiry --key policy-9": "not there",
        "resume close --skip-missed --yes": "not paused",
        "forget close --yes": "is declared",
        "rerun close --from 1d": "Missing option '--to'",
        "rerun expiry --from 1d --to now": "not a tick handler",
        f"{rerun} 03/04/2027 --to now": "--from '03/04/2027' is not a time",
        f"{rerun} 09:30:00 --to now": "--from '09:30:00' is not a time",
        f"{rerun} 1d --to 2027-02-30": '--to: time "2027-02-30" does not exist',
        f"{rerun} 1month --to now": "months and years have no fixed length",
        f"{rerun} now --to 3d": "after its end",
        f"{rerun} 2027-04-05 --to 2027-04-06": "has no past tick",
        "upcoming --within soon": "--within",
        "copy memory://": "memory:// has no tables",
        "copy mysql://app:s3cret@127.0.0.1/app": "cannot be kept in mysql",
        "copy sqlite:///x.db postgresql://app:s3cret@127.0.0.1/app": "extra argument",
    }.items():
        done = manage(*arguments.split())
        [line] = done.stderr.splitlines()
        assert (done.returncode, cause in line, "s3cret" in line) == (2, True, False), line
    assert "the subscriber comes before the verb" in command_line("manage", "pause", "close").stderr


def test_a_store_that_has_never_run(command_line, tmp_path, sqlite_url):
    (tmp_path / "app.py").write_text(APP.format(store=sqlite_url))
    done = command_line("manage", "app:billing", "upcoming", "--within", "2d")
    assert ("close" in done.stdout, "the store is empty" in done.stderr) == (True, True)
    for words in ["runs"], ["pause", "close"], ["copy", "sqlite:///other.db"]:
        assert "the store holds nothing" in command_line("manage", "app:billing", *words).stderr


def test_help_imports_nothing_and_settings_reach_the_verbs(manage, command_line, tmp_path):
    assert "--skip-missed" in command_line("manage", "no:such", "resume", "--help").stdout
    assert "upcoming" in command_line("manage").stdout
    (tmp_path / "all.toml").write_text('json = true\nwithin = "1h"\nexchange = "ticks"')
    assert manage("upcoming", "--config", "all.toml").stdout == "[]\n"
