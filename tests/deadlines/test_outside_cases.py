"""Cases from other libraries' examples, tests and bug reports. They are kept beside the repository."""

import json
from datetime import date
from pathlib import Path

import pytest

from haspassed.deadlines import Calendar, Start, plan
from tests.deadlines.helpers import instant

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases" / "calendars.jsonl"


@pytest.mark.skipif(not CASES.is_file(), reason="the outside cases are not beside this checkout")
def test_every_outside_case_holds():
    lines = CASES.read_text().splitlines()
    assert lines
    for line in lines:
        case = json.loads(line)
        zone, terms = case["zone"], case["amount"]
        holidays = set(map(date.fromisoformat, case["holidays"]))
        calendar = Calendar(
            "c", zone=zone, weekend=case["weekend"], hours=case.get("hours"), holidays=holidays
        )
        if terms.keys() & {"business_days", "working_hours"}:
            terms["calendar"] = calendar
        deadline = plan(Start("key", **terms), instant(case["start"]), zone, {"c": calendar})
        assert deadline.due == instant(case["want"], zone), line
