import json
import os
import socket
import subprocess
import sys
from datetime import timedelta

import pytest

from haspassed import cli
from tests.support.processes import HASPASSED, clean_environment, haspassed, until

FILE = """\
exchange = "ticks"
zone = ["Europe/London", "Asia/Tokyo"]
max-catch-up = "2d"

[series]
payroll = "0 9 25 * *"
"""


@pytest.fixture
def command(clean_shell, monkeypatch, tmp_path, capsys):
    """Runs the command line in this process. Gives its status and its standard error."""

    def call(*arguments, file=None, **variables):
        if file is not None:
            (tmp_path / "clock.toml").write_bytes(file if isinstance(file, bytes) else file.encode())
            arguments += "--config", "clock.toml"
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["haspassed", *arguments])
            for name, value in variables.items():
                patch.setenv(f"HASPASSED_{name}", value)
            with pytest.raises(SystemExit) as left:
                cli.main()
        return left.value.code or 0, capsys.readouterr().err

    return call


@pytest.fixture
def settings(command, monkeypatch):
    """What `haspassed run` would start with, and its warnings."""
    found = {}
    monkeypatch.setattr(cli.haspassed.commands["run"], "callback", found.update)

    def read(*arguments, **sources):
        status, warnings = command("run", *arguments, **sources)
        assert status == 0, warnings
        return found | {"warnings": warnings}

    return read


@pytest.fixture
def refusal(command):
    def refused(*arguments, **sources):
        status, error = command("run", *arguments, **sources)
        assert (status, error.count("\n"), error[:11]) == (2, 1, "haspassed: "), error
        assert "s3cr" not in error
        assert len(error) < 620
        return error

    return refused


def test_the_defaults(settings):
    found = settings()
    assert (found["exchange"], found["zones"]) == ("haspassed", ["UTC"])
    assert (found["units"], found["max_catch_up"]) == (["minute", "hour", "day"], timedelta(days=30))


def test_a_flag_beats_a_variable_which_beats_the_file(settings):
    def chosen(*arguments, **variables):
        found = settings(*arguments, file=FILE, **variables)
        return found["exchange"], found["zones"], found["max_catch_up"].days

    variables = {"EXCHANGE": "variable", "ZONE": "Europe/Paris"}
    assert chosen() == ("ticks", ["Europe/London", "Asia/Tokyo"], 2)
    assert chosen(**variables) == ("variable", ["Europe/Paris"], 2)
    assert chosen("--exchange", "flag", "--zone", "UTC", **variables) == ("flag", ["UTC"], 2)
    assert chosen(EXCHANGE="", ZONE="") == chosen()


def test_a_variable_names_the_file_and_can_turn_its_switch_off(settings, tmp_path):
    (tmp_path / "other.toml").write_text("print = true")
    assert settings(CONFIG="other.toml")["to_stdout"] is True
    assert settings(CONFIG="other.toml", PRINT="false")["to_stdout"] is False


def test_one_file_serves_every_command(settings):
    assert settings(file='wait-for = ["billing"]\ncount = 3\nexchange = "ticks"')["exchange"] == "ticks"


@pytest.mark.parametrize(
    ("arguments", "sources"),
    [
        (["--units", "hour,day"], {}),
        (["--units", "hour", "--units", " day, "], {}),
        ([], {"UNITS": "hour,day"}),
        ([], {"UNITS": "hour, day\r"}),
        ([], {"UNITS": "hour day"}),
        ([], {"file": 'units = ["hour", "day"]'}),
        ([], {"file": 'units = "hour, day"'}),
    ],
)
def test_a_list_however_it_is_written(settings, arguments, sources):
    assert settings(*arguments, **sources)["units"] == ["hour", "day"]


RULE = "DTSTART:20270101T090000Z\nRRULE:FREQ=WEEKLY;BYDAY=MO,TH"


@pytest.mark.parametrize(
    ("arguments", "sources"),
    [
        (["--series", "payroll=0 9 1,15 * *", "--series", f"report={RULE}"], {}),
        ([], {"SERIES": f"payroll=0 9 1,15 * *; report={RULE}"}),
        ([], {"SERIES": f"payroll=0 9 1,15 * *\nreport={RULE}\n"}),
        ([], {"file": f'[series]\npayroll = "0 9 1,15 * *"\nreport = """{RULE}"""'}),
        ([], {"file": f'series = ["payroll=0 9 1,15 * *", """report={RULE}"""]'}),
    ],
)
def test_named_series_however_they_are_written(settings, arguments, sources):
    assert settings(*arguments, **sources)["named"] == (("payroll", "0 9 1,15 * *"), ("report", RULE))


@pytest.mark.parametrize(
    "saved",
    [
        FILE.replace("\n", "\r\n"),
        FILE.encode("utf-8-sig"),
        FILE.replace("max-catch-up", "MAX_CATCH_UP").replace("[series]", "[Series]"),
    ],
)
def test_a_file_however_it_is_saved(settings, saved):
    assert settings(file=saved) == settings(file=FILE)


def test_words_in_any_case_and_with_a_stray_line_end(settings):
    found = settings(LOG_LEVEL="DEBUG\r", LOG_FORMAT=" Json ", PRINT="Yes\r")
    assert (found["log_level"], found["log_format"], found["to_stdout"]) == ("debug", "json", True)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("8080", ("127.0.0.1", 8080)),
        (":8080", ("127.0.0.1", 8080)),
        ("localhost:8080\r", ("localhost", 8080)),
        ("[::1]:8080", ("::1", 8080)),
    ],
)
def test_addresses(settings, text, address):
    assert settings("--http", text)["http"] == address


def test_a_misspelt_variable_is_pointed_out_and_those_of_kubernetes_are_not(settings):
    assert "did you mean HASPASSED_ZONE?" in settings(ZONES="Asia/Tokyo")["warnings"]
    assert settings(PORT="8080", SERVICE_HOST="clock", SERVICE_PORT="8080", TEST_BROKER="x")["warnings"] == ""


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ('zones = ["UTC"]', "unknown key 'zones' in clock.toml: did you mean 'zone'?"),
        ('max-catch-up = "1d"\nmax_catch_up = "2d"', "'max-catch-up' is given twice"),
        ('exchange = ["a", "b"]', "'exchange' in clock.toml takes one value"),
        ('[broker]\npassword = "s3cret"', "'broker' in clock.toml takes a plain value"),
        (FILE + 'units = "day"', "'units' in clock.toml stands under [series]"),
        (FILE + 'broker = "amqp://me:s3cret@127.0.0.1"', "'broker' in clock.toml stands under [series]"),
        ('[series.payroll]\ncron = "0 9 25 * *"', "series 'payroll' in clock.toml takes one string"),
        ("broker = amqp://me:s3cret@127.0.0.1", "line 1, column 10"),
        ('\nzone =\N{NO-BREAK SPACE}"UTC"', "line 2, column 7"),
        ('zone = "UTC', "clock.toml is not TOML in UTF-8: Unterminated string"),
        (FILE.encode("utf-16"), "clock.toml is not TOML in UTF-8: 'utf-8' codec can't decode"),
        ("zone = " + "[" * 5000, "clock.toml is not TOML"),
        ("k" * 1_000_000 + " = 1", "clock.toml has more than 1,000,000 characters"),
        ("k" * 900_000 + " = 1", "kkk' in clock.toml: use one of"),
        (f'log-level = "{"loud " * 100_000}"', "is not one of 'debug'"),
        ('skip = "expiry"', "unknown key 'skip'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_one_line_that_names_the_cause(refusal, file, cause):
    assert cause in refusal(file=file)


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        ([], ["--broker", "--print"]),
        (["--config", "nowhere.toml"], ["nowhere.toml", "does not exist"]),
        (["--config", "/dev/zero"], ["/dev/zero has more than 1,000,000 characters"]),
        (["--zones", "UTC"], ["--zones", "--zone"]),
        (["--zone", "Europe/Londn"], ["Europe/Londn", "Europe/London"]),
        (["--units", "minutes"], ["'minutes'", "did you mean 'minute'?"]),
        (["--units", "none"], ["nothing to publish"]),
        (["--series", "0 9 * * *"], ["NAME=DECLARATION"]),
        (["--series", "payroll=0 25 * * *"], ["'payroll'", "25", "0-23"]),
        (["--series", "payroll=0 0 30 2 *"], ["'payroll'", "never"]),
        (["--series", "day=@daily"], ["'day' needs another name"]),
        (["--series", "a=@daily", "--series", "a=@hourly"], ["'a' is declared twice"]),
        (["--max-catch-up", "soon"], ["--max-catch-up", "soon"]),
        (["--http", "127.0.0.1:80800"], ["--http", "HOST:PORT"]),
        (["--http", "http://127.0.0.1:8080"], ["--http", "HOST:PORT"]),
        (["--log-level", "loud"], ["--log-level", "'debug'"]),
        (["amqp://me:s3cret@127.0.0.1"], ["extra argument", "***@127.0.0.1"]),
    ],
)
def test_a_bad_flag_is_one_line_that_names_the_cause(refusal, arguments, causes):
    error = refusal(*arguments)
    assert [cause for cause in causes if cause not in error] == [], error


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    "url",
    [
        "me:s3cret@127.0.0.1:{port}",
        "http://me:s3cret@127.0.0.1:{port}",
        "amqp://me:s3cr/et@127.0.0.1:{port}",
        "amqp://me:s3cr#et@127.0.0.1:{port}",
        "amqp://me:s3cret@127.0.0.1:port",
        "amqp://me:s3cret@",
        "amqps://me:s3cret@127.0.0.1:{port}?cafile=nowhere.pem",
    ],
)
def test_a_bad_url_is_refused_without_its_password(refusal, closed_port, url):
    url = url.format(port=closed_port)
    assert "broker URL" in refusal("--broker", url)
    assert "broker URL" in refusal(BROKER=url)
    assert "broker URL" in refusal(file=f'broker = "{url}"')


def test_a_broker_that_is_not_there_is_one_line_from_a_real_process(closed_port):
    done = haspassed("status", env={"HASPASSED_BROKER": f"amqp://me:s3cret@127.0.0.1:{closed_port}"})
    assert done.returncode != 0
    assert (done.stderr.count("\n"), f"127.0.0.1:{closed_port}" in done.stderr) == (1, True), done.stderr
    assert "s3cret" not in done.stdout + done.stderr


async def test_print_needs_no_broker_even_when_one_is_set(spawn, tmp_path):
    (tmp_path / "clock.toml").write_text('broker = "not a URL"\nunits = "none"\n[series]\npulse = "Every 1s"')
    clock = spawn(
        *HASPASSED, "run", "--print", "--config", tmp_path / "clock.toml", env={"HASPASSED_ZONE": "UTC"}
    )
    await until(lambda: clock.output.count("\n") >= 2, 60)
    assert clock.terminate() == 0
    first, second, *_ = (json.loads(line)["data"] for line in clock.output.splitlines())
    assert (first["series"], second["start"], second["sequence"]) == (
        "pulse",
        first["end"],
        first["sequence"] + 1,
    )


def test_a_reader_that_leaves_is_a_clean_end_and_a_full_disk_is_not():
    reading, writing = os.pipe()
    os.close(reading)
    command = [*HASPASSED, "run", "--print", "--units", "second", "--log-level", "error"]
    with open(writing, "w") as pipe, open("/dev/full", "w") as disk:
        clocks = [
            subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, env=clean_environment())
            for output in (pipe, disk)
        ]
    assert [(clock.communicate(timeout=60)[1], clock.returncode) for clock in clocks] == [
        (b"", 0),
        (b"haspassed: cannot write to standard output: No space left on device\n", 1),
    ]


@pytest.mark.parametrize("url", ["me:s3cret@127.0.0.1", "amqp://me:my s3cret@127.0.0.1"])
def test_a_url_without_its_flag_is_not_echoed(refusal, url):
    assert "s3cret" not in refusal(url)
