import ast
import asyncio
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from haspassed.testing import rehearse
from tests.support.processes import clean_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_five_day_policy_prints_the_time_line_in_the_readme():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "five_days.py"], text=True)
    assert printed.endswith("expired\n")
    assert f"$ python examples/five_days.py\n{printed}```" in (EXAMPLES / "README.md").read_text()


def test_the_five_day_policy_passes_a_rehearsal(capsys):
    example = runpy.run_path(EXAMPLES / "five_days.py")

    async def story(clock):
        await example["create"]("policy-1")
        await clock.advance(days=6)
        return {*capsys.readouterr().out.splitlines()}  # a line may be printed twice

    assert len(asyncio.run(rehearse(story, example["policies"], start="2027-03-25T15:00:00Z"))) == 9


def test_the_double_charge_is_caught_as_in_the_readme():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "double_charge.py"], text=True)
    assert "['customer-1', 'customer-1']" in printed
    assert f"$ python examples/double_charge.py\n{printed}```" in (EXAMPLES / "README.md").read_text()


def count_passed(folder, tmp_path, *files, **environment):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/run", *files],
        cwd=EXAMPLES / folder,
        env=clean_environment(**environment),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return int(re.search(r"(\d+) passed", result.stdout)[1])


@pytest.mark.long
def test_the_billing_example_passes_its_own_tests(tmp_path):
    assert count_passed("billing", tmp_path) == 8


@pytest.mark.parametrize(
    ("files", "passed"),
    [
        (["test_policies.py", "test_billing.py", "test_rehearsal.py"], 9),
        pytest.param(["test_a_year.py"], 2, marks=pytest.mark.long),
    ],
)
def test_the_insurance_example_passes_its_own_tests(haspassed_broker, tmp_path, files, passed):
    assert count_passed("insurance", tmp_path, *files, HASPASSED_TEST_BROKER=haspassed_broker) == passed


def test_the_examples_use_only_public_names():
    sources = [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*/*.py")]
    imports = [
        node
        for source in sources
        for node in ast.walk(ast.parse(source.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("haspassed")
    ]
    assert {node.module for node in imports} == {"haspassed", "haspassed.testing"}
    for node in imports:
        assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)


def test_the_dashboards_example_passes_a_rehearsal():
    example = runpy.run_path(EXAMPLES / "subscriptions.py")

    async def story(clock):
        example["done"].clear()
        await example["end_trial"].start("customer-1", days=14, payload={"team": "team-1"})
        await clock.advance(months=3)
        return [(each.key, each.at.month) for each in await example["billing"].pending()]

    subscribers, only = (example["billing"], example["accounts"]), ["trial-end", "start_billing", "charge"]
    outcome = asyncio.run(rehearse(story, *subscribers, start="2027-03-25T15:00:00Z", only=only))
    assert outcome == [("customer-1", 7)]
