"""Cases from other schedulers' test suites and from RFC 5545. They are kept beside the repository."""

import json
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

import pytest

from haspassed.recurrence import Recurrence, RecurrenceError

CASES = Path(__file__).resolve().parents[3] / "shared" / "cases"


def check(case):
    options = {"zone": case["zone"], "dialect": case.get("dialect")}
    if "refused" in case:
        with pytest.raises(RecurrenceError, match=case["refused"]):
            Recurrence.parse(case["expr"], **options)
        return
    expected = [datetime.fromisoformat(text) for text in case.get("next", case.get("latest"))]
    if not expected:
        with pytest.raises(RecurrenceError, match="never occurs"):
            Recurrence.parse(case["expr"], zone=case["zone"])
        return
    declared = Recurrence.parse(case["expr"], **options)
    for recurrence in (declared, Recurrence.parse(declared.canonical)):
        assert recurrence == declared
        if "next" in case:
            after = datetime.fromisoformat(case["after"])
            wanted = len(expected) + case.get("ends", False)
            assert list(islice(recurrence.iter_after(after), wanted)) == expected
            assert [recurrence.next_after(t) for t in [after, *expected[:-1]]] == expected
            assert recurrence.count_between(after, expected[-1]) == len(expected)
        else:
            limits = [datetime.fromisoformat(case["at_or_before"])]
            limits += [t - timedelta(seconds=1) for t in expected[:-1]]
            assert [recurrence.latest_at_or_before(t) for t in limits] == expected
        assert all(map(recurrence.matches, expected))


@pytest.mark.skipif(not CASES.is_dir(), reason="the outside cases are not beside this checkout")
@pytest.mark.parametrize("name", ["cron", "rrule", "reports", "dialects"])
def test_every_outside_case_holds(name):
    lines = (CASES / f"{name}.jsonl").read_text().splitlines()
    assert lines
    for line in lines:
        try:
            check(json.loads(line))
        except BaseException as error:
            error.add_note(line)
            raise
