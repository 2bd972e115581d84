import json
import logging
import re
import traceback
from datetime import UTC, datetime, timedelta

import pytest

from haspassed.cli.logs import start_logging
from haspassed.masking import gist, printable, without_passwords
from haspassed.subscriber.run import CURRENT, tag_log_records
from tests.support.processes import HASPASSED, until

log = logging.getLogger("haspassed.clock")


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    levels = {name: logging.getLogger(name).level for name in ("", "aiormq", "aio_pika")}
    yield
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


def log_a_failure():
    tag_log_records()
    token = CURRENT.set("expiry/7")
    try:
        raise ConnectionError("postgresql://me:" + "s3" + "cret@db/policies is down")
    except ConnectionError:
        log.exception("key %s failed", "one\ntwo\x1b[2J")
    finally:
        CURRENT.reset(token)


def test_a_json_record_is_one_object_on_one_line(capsys):
    start_logging("info", "json")
    log_a_failure()
    output, errors = capsys.readouterr()
    (line,) = errors.splitlines()
    record = json.loads(line)
    assert abs(datetime.fromisoformat(record.pop("time")) - datetime.now(UTC)) < timedelta(minutes=1)
    assert record.pop("error").endswith("ConnectionError: postgresql://me:***@db/policies is down")
    message = "key one\ntwo\x1b[2J failed"
    assert record == {"level": "error", "logger": "haspassed.clock", "message": message, "run": "expiry/7"}
    assert output == ""


def test_a_text_record_cannot_forge_a_line_or_drive_the_terminal(capsys):
    start_logging("info", "text")
    log_a_failure()
    first, *traceback = capsys.readouterr().err.splitlines()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", first[:24])
    assert first[24:] == r" ERROR   [expiry/7] key one\ntwo\x1b[2J failed"
    assert {line[:2] for line in traceback} == {"  "}
    assert traceback[-1] == "  ConnectionError: postgresql://me:***@db/policies is down"


def test_the_level_holds_back_what_is_below_it(capsys):
    start_logging("warning", "json")
    log.info("quiet")
    log.warning("loud")
    assert [json.loads(line)["message"] for line in capsys.readouterr().err.splitlines()] == ["loud"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("lost amqp://me:s3cret@rabbit/", "lost amqp://me:***@rabbit/"),
        ("amqp://me:s3/c@r:et@rabbit/", "amqp://me:***@rabbit/"),
        ("redis://:s3cret@cache", "redis://:***@cache"),
        ("postgresql://me@server:s3cret@db/x", "postgresql://me@server:***@db/x"),
        ("postgresql://db/x?user=me&password=s3cret&port=1", "postgresql://db/x?user=me&password=***&port=1"),
        ("host=db password=s3cret user=me", "host=db password=*** user=me"),
        ("host=db PASSWORD='s3 cret' user=me", "host=db PASSWORD=*** user=me"),
        ("amqp://me@rabbit:5672/ refused me@example.org", "amqp://me@rabbit:5672/ refused me@example.org"),
    ],
)
def test_passwords_are_hidden_and_nothing_else(text, shown):
    assert without_passwords(text) == printable(text) == shown


def test_what_cannot_be_seen_or_stored_is_spelt_out():
    text = "Zoë 東京 \u202egnp.exe\0\ud800\namqp://me:s3\u202ecret@rabbit"
    assert printable(text) == r"Zoë 東京 \u202egnp.exe\x00\ud800\namqp://me:***@rabbit"
    assert printable(text, keep_lines=True) == printable(text).replace(r"\n", "\n")


@pytest.mark.parametrize("piece", ["amqp://me:x,", "://", "&password", "@"])
def test_a_line_of_megabytes_is_masked(piece):
    """In quadratic time this would outlast the run's timeout."""
    text = piece * (4_000_000 // len(piece))
    assert printable(f"{text} amqp://me:s3cret@rabbit") == f"{text} amqp://me:***@rabbit"


@pytest.mark.parametrize("form", ["text", "json"])
async def test_the_clock_says_at_once_when_each_series_is_next_due(spawn, form):
    clock = spawn(*HASPASSED, "run", "--print", "--units", "day,year", env={"HASPASSED_LOG_FORMAT": form})
    await until(lambda: clock.log.count("\n") >= 2, 60)
    day, year = (
        json.loads(line)["message"] if form == "json" else line[33:] for line in clock.log.splitlines()
    )
    assert re.fullmatch(r"series day in UTC: next at \d{4}-\d\d-\d\dT00:00:00Z", day)
    assert re.fullmatch(r"series year in UTC: next at \d{4}-01-01T00:00:00Z", year)


def test_the_gist_of_a_traceback_is_the_line_that_names_the_error():
    try:
        raise KeyError from None
    except KeyError:
        try:
            raise ValueError("no such card\n  for customer 7\nSee the manual")
        except ValueError:
            assert gist(traceback.format_exc()) == "ValueError: no such card"
    assert [gist(text) for text in ("the process ended", "")] == ["the process ended", ""]


def test_a_json_record_keeps_its_extra_fields(capsys):
    start_logging("info", "json")
    extra = {
        "order": 7,
        "level": "mine",
        "at": {"url": ["amqp://me:" + "s3" + "cret@host"]},
        "sum": float("nan"),
    }
    mute = type("Mute", (), {"__str__": lambda _: 1 / 0})()
    log.info("sold", extra=extra | {"DB_Password": "hunter2", "odd": mute})
    record = json.loads(capsys.readouterr().err)
    assert {name: record[name] for name in record.keys() - {"time", "logger", "message"}} == {
        "order": 7,
        "level": "info",
        "at": {"url": ["amqp://me:***@host"]},
        "sum": "nan",
        "DB_Password": "***",
        "odd": "Mute",
    }
