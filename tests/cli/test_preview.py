import json
import shlex

import pytest
from click.testing import CliRunner

from haspassed import host
from haspassed.cli import preview
from haspassed.recurrence import RecurrenceError


def run(*arguments, **environment):
    result = CliRunner().invoke(preview, arguments, env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_local_and_utc_stand_side_by_side_with_clock_changes_marked():
    assert run("daily at 2:30 europe/warsaw", "--after", "2027-03-27", "--count", "3").splitlines() == [
        "Daily at 02:30 Europe/Warsaw",
        "",
        "     local                      UTC",
        "Sat  2027-03-27T02:30:00+01:00  2027-03-27T01:30:00Z",
        "Sun  2027-03-28T03:00:00+02:00  2027-03-28T01:00:00Z  clock change: forward 1h",
        "Mon  2027-03-29T02:30:00+02:00  2027-03-29T00:30:00Z",
    ]


def test_json_is_one_array():
    output = run("hour", "--zone", "Europe/London", "--after", "2027-10-30T23:30Z", "--count", "2", "--json")
    assert [(row["utc"], row["local"], row["clock_change"]) for row in json.loads(output)] == [
        ("2027-10-31T00:00:00Z", "2027-10-31T01:00:00+01:00", ""),
        ("2027-10-31T01:00:00Z", "2027-10-31T01:00:00+00:00", "clock change: back 1h"),
    ]


def test_it_starts_at_the_hosts_now(monkeypatch):
    monkeypatch.setattr(host, "now", lambda: 119.9)
    rows = json.loads(run("minute", "--json"))
    assert (len(rows), rows[0]["utc"]) == (10, "1970-01-01T00:02:00Z")


def test_options_come_from_variables_too():
    output = run(
        "10-20/3 9 * * *",
        HASPASSED_ZONE="Asia/Tokyo",
        HASPASSED_AFTER="2027-01-01",
        HASPASSED_COUNT="1",
        HASPASSED_DIALECT="Modulo",
        HASPASSED_JSON="1",
    )
    assert [row["local"] for row in json.loads(output)] == ["2027-01-01T09:12:00+09:00"]


def test_a_declaration_needs_no_quotes():
    assert run("Every", "90m", "--after", "2027-01-01") == run("Every 90m", "--after", "2027-01-01")


def test_a_finite_rule_says_that_it_ends():
    rule = "DTSTART:20270101T090000Z RRULE:FREQ=DAILY;COUNT=2"
    assert "No occurrence after 2027-01-02T09:00:00Z" in run(rule, "--after", "2026-01-01")
    assert "No occurrence after 2028-01-01T00:00:00Z" in run(rule, "--after", "2028-01-01")
    assert json.loads(run(rule, "--after", "2028-01-01", "--json")) == []


@pytest.mark.parametrize("arguments", [["0 25 * * *"], ["day", "--zone", "Mars"], ["day", "--after", "soon"]])
def test_bad_input_is_refused(arguments):
    with pytest.raises(RecurrenceError):
        run(*arguments)


def test_the_examples_in_the_help_run():
    examples = [line for line in run("--help").splitlines() if line.strip().startswith("haspassed preview")]
    assert examples
    for example in examples:
        assert run(*shlex.split(example)[2:])


def test_a_warning_goes_to_standard_error_until_a_dialect_is_chosen():
    arguments = ["0 0 8 ? * 2", "--after", "2027-01-01", "--json"]
    plain, chosen = (CliRunner().invoke(preview, arguments + more) for more in ([], ["--dialect", "quartz"]))
    assert [json.loads(each.stdout)[0]["weekday"] for each in (plain, chosen)] == ["Tue", "Mon"]
    assert "is read as TUE, but in Quartz it means MON" in plain.stderr
    assert chosen.stderr == ""


def test_never_has_no_rows():
    assert "No occurrence after 2027-01-01T00:00:00Z" in run("never", "--after", "2027-01-01")


EVENT = "BEGIN:VEVENT\r\nSUMMARY:Réunion\r\nDTSTART:20270104T090000Z\r\nRRULE:FREQ=DAILY\r\nEND:VEVENT\r\n"


@pytest.mark.parametrize(
    "saved",
    [EVENT.encode("utf-8-sig"), EVENT.encode("cp1252"), EVENT.encode().replace(b"\xc3", b"\xc3\r\n ")],
)
def test_a_calendar_file_however_it_is_saved(tmp_path, saved):
    (tmp_path / "My team.ICS").write_bytes(saved)
    assert run(str(tmp_path / "My team.ICS")).startswith("DTSTART:20270104T090000Z RRULE:FREQ=DAILY\n")


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    with pytest.raises(FileNotFoundError):
        run(str(tmp_path / "team.ics"))
    (tmp_path / "team.ics").write_text(EVENT, "utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        run(str(tmp_path / "team.ics"))


def test_the_clocks_zones_are_only_a_default():
    zones = {"HASPASSED_ZONE": "Europe/London,Asia/Tokyo"}
    assert run("day", **zones).startswith("day Europe/London")
    assert run("Daily at 02:30 Europe/Warsaw", **zones).startswith("Daily at 02:30 Europe/Warsaw")
