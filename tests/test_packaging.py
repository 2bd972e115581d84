import ast
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from haspassed.testing.node import free_port
from tests.support.processes import HASPASSED, clean_environment, until

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def plain_install():
    """The distributions that `pip install` brings without extras."""
    found, waiting = set(), [Requirement(text) for text in PROJECT["dependencies"]]
    while waiting:
        needed = waiting.pop()
        found.add(canonicalize_name(needed.name))
        for each in map(Requirement, metadata.requires(needed.name) or []):
            if not each.marker or any(each.marker.evaluate({"extra": name}) for name in {"", *needed.extras}):
                waiting.append(each)
    return found


def test_the_wheel_holds_every_source_file_and_both_entry_points(unpacked_wheel):
    def files(folder):
        found = (path for path in folder.glob("*haspassed/**/*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in found}

    assert files(unpacked_wheel) == files(ROOT / "src")
    assert {".py", ".html", ".css", ".js", ".svg"} <= {path.suffix for path in files(unpacked_wheel)}
    assert (unpacked_wheel / "haspassed/py.typed").exists()
    (installed,) = metadata.distributions(path=[str(unpacked_wheel)])
    assert {(each.group, each.value) for each in installed.entry_points} == {
        *(("console_scripts", "haspassed.cli:main"), ("pytest11", "pytest_haspassed"))
    }


def test_the_image_is_built_from_every_source_file():
    assert "\nCOPY src src\n" in (ROOT / "Dockerfile").read_text()
    rules = (ROOT / ".dockerignore").read_text().split()
    ignored = [rule for rule in rules[rules.index("!src") :] if rule[0] != "!" and "__pycache__" not in rule]
    sources = [path.relative_to(ROOT) for path in ROOT.glob("src/**/*")]
    assert [path for path in sources for rule in ignored if path.match(rule.removeprefix("**/"))] == []


SUBSCRIBER = """
import sqlalchemy
import haspassed.cli, haspassed.clock.http, haspassed.dashboard.server
from haspassed import DayHasPassed, Subscriber
from haspassed.testing import FakeClock

policies = Subscriber("policies", zone="Europe/London")

@policies.on(DayHasPassed)
async def day(tick, db):
    print(tick.date, await db.scalar(sqlalchemy.text("select count(*) > 0 from sqlite_master")))

with FakeClock(policies, start="2027-03-27T12:00:00Z", store="sqlite:///store.db") as clock:
    clock.tick_sync(DayHasPassed, 2)
"""


def test_the_wheel_and_its_declared_dependencies_alone_run_a_subscriber_on_sqlite(unpacked_wheel, tmp_path):
    (site := tmp_path / "site").mkdir()
    for name in plain_install():
        installed = metadata.distribution(name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(installed.locate_file(top))
    environment = clean_environment(PYTHONPATH=f"{unpacked_wheel}:{site}")
    command = [sys.executable, "-S", "-c", SUBSCRIBER]  # -S: nothing else that is installed
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "2027-03-27 1\n2027-03-28 1\n", done.stderr


def test_importing_the_package_loads_no_server_and_no_database_library():
    script = "import sys, haspassed; print(*{'aiohttp', 'sqlalchemy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "pydantic\n"


def test_the_clock_loads_no_database_library():
    script = "import sys, haspassed.cli; print('sqlalchemy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_every_dependency_is_pinned_within_its_range_and_by_no_address():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []
    pins = dict(line.partition(" ;")[0].split("==") for line in lines)
    lists = [*PROJECT["optional-dependencies"].values(), *PYPROJECT["dependency-groups"].values()]
    for needed in (Requirement(text) for texts in [PROJECT["dependencies"], *lists] for text in texts):
        pin = pins.get(canonicalize_name(needed.name))
        assert pin is not None, f"{needed} has no pin: run `make pins`"
        assert pin in needed.specifier, f"{needed} is pinned at {pin}: run `make pins`"


def test_compose_publishes_ports_on_loopback_only():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert {port.split(":")[0] for each in services.values() for port in each.get("ports", [])} == {
        "127.0.0.1"
    }


async def test_the_images_health_check_passes_only_while_a_clock_runs(spawn, haspassed_exchange):
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    _, *check = json.loads(re.search(r"^HEALTHCHECK .*? CMD (.*)", dockerfile, re.MULTILINE)[1])
    variables = {"HASPASSED_HTTP": f"127.0.0.1:{free_port()}"}

    def status():
        environment = clean_environment(**variables)
        return subprocess.run([sys.executable, *check], env=environment, capture_output=True).returncode

    where = "--broker", haspassed_exchange.url, "--exchange", haspassed_exchange.exchange
    clock = spawn(*HASPASSED, "run", *where, env=variables)
    await until(lambda: status() == 0, 60)
    assert clock.terminate() == 0
    assert status() == 1


def test_every_library_that_is_imported_is_declared():
    imported = {
        name.partition(".")[0]
        for path in (ROOT / "src/haspassed").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        for name in (
            [each.name for each in node.names]
            if isinstance(node, ast.Import)
            else [node.module]
            if isinstance(node, ast.ImportFrom) and not node.level
            else []
        )
    }
    declared = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    names = {canonicalize_name(Requirement(text).name) for texts in declared for text in texts}
    providers = metadata.packages_distributions()
    others = imported - sys.stdlib_module_names - {"haspassed", "annotationlib"}  # the last is Python 3.14's
    assert [each for each in others if not names & set(map(canonicalize_name, providers[each]))] == []
