"""The fault run on a product with flaws patched in. These need no lucky fault to show."""

import subprocess
import sys

import pytest

from tests.chaos.broken import FLAWS, plant
from tests.chaos.checker import check

pytestmark = pytest.mark.timeout(600)

EXPECTED = {"missing tick", "doubled event", "out of order", "two at once"}


def broken_rules(record):
    return {violation.rule for violation in check(record)}


@pytest.mark.long
def test_a_product_that_is_broken_on_purpose_is_caught(inject):
    flaws = ["drop_a_tick", "events_forgotten", "subjects_ignored"]
    record = inject([], flaws=flaws, until=lambda record: broken_rules(record) >= EXPECTED)
    assert broken_rules(record) >= EXPECTED
    assert record.incidents == []


def test_every_flaw_finds_its_target():
    command = [sys.executable, "-m", "tests.chaos.broken", ",".join(FLAWS), "run", "--help"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with pytest.raises(AttributeError):
        plant(subprocess, "renamed", print)
