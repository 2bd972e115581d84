"""Cases from other libraries' examples, tests and bug reports. They are kept beside the repository."""

import json
from datetime import date
from pathlib import Path

import pytest

from haspassed import Subscriber
from haspassed.testing import FakeClock
from tests.deadlines.helpers import instant

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases" / "calendars.jsonl"


@pytest.mark.skipif(not CASES.is_file(), reason="the outside cases are not beside this checkout")
async def test_every_outside_case_fires_when_it_should():
    lines = CASES.read_text().splitlines()
    assert lines
    for line in lines:
        case, fired = json.loads(line), []
        terms, wanted = case["amount"], instant(case["want"], case["zone"])
        billing = Subscriber("billing", zone=case["zone"])
        overdue = billing.countdown("overdue")(fired.append)
        if terms.keys() & {"business_days", "working_hours"}:
            holidays = set(map(date.fromisoformat, case["holidays"]))
            terms["calendar"] = billing.calendar(
                "c", weekend=case["weekend"], hours=case.get("hours"), holidays=holidays
            )
        async with FakeClock(billing, start=case["start"]) as clock:
            due = await overdue.start("key", **terms)
            await clock.advance_to(due)
        assert (due.timestamp(), [each.at for each in fired]) == (wanted, [due]), line
