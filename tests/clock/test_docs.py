import re
import time
from pathlib import Path

from haspassed import Subscriber
from haspassed.cli import haspassed
from haspassed.cli.manage import manage
from haspassed.cli.run import run
from haspassed.clock.metrics import ClockMetrics
from tests.support.processes import HASPASSED, until

REFERENCE = Path(__file__).resolve().parents[2] / "docs/reference"
PAGE = (REFERENCE / "commands.md").read_text("utf-8")


async def test_the_config_file_runs(spawn, tmp_path):
    (tmp_path / "clock.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    clock = spawn(*HASPASSED, "run", "--print", "--config", tmp_path / "clock.toml")
    await until(lambda: "payroll" in clock.log)
    assert re.findall(r'"message": "series (\w+) in (\S+):', clock.log) == [
        *((unit, zone) for unit in ("minute", "day") for zone in ("Asia/Tokyo", "Europe/London")),
        ("payroll", "Europe/London"),
    ]


def test_every_command_is_on_the_page():
    table = PAGE.partition("\n## ")[0]
    assert [name for name in haspassed.commands if f"`{name}`" not in table] == []


def test_every_flag_is_on_the_page():
    assert [flag for option in run.params for flag in option.opts if f"`{flag}" not in PAGE] == []


def test_the_metrics_are_those_on_the_page():
    clock = ClockMetrics([], time.time, lambda: None).registry
    subscriber = Subscriber("policies", zone="UTC", store="memory://").metrics()
    suffixes = {"counter": "_total", "info": "_info"}
    names = {each.name + suffixes.get(each.type, "") for each in [*clock.collect(), *subscriber.collect()]}
    assert names == set(re.findall(r"`(haspassed_\w+)`", (REFERENCE / "monitoring.md").read_text("utf-8")))


def test_every_verb_of_manage_is_on_the_page_with_its_flags():
    for name, verb in manage.commands.items():
        flags = {flag for option in verb.params for flag in option.opts if flag.startswith("--")}
        row = re.search(rf"^\| `{name}\b[^`]*`", PAGE, re.MULTILINE)[0]
        assert set(re.findall(r"--[a-z-]+", row)) == flags - {"--json", "--yes", "--config"}
