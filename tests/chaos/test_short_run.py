"""The fault run in brief. test_broken_run.py shows that it can fail."""

import pytest

from tests.chaos.checker import check
from tests.chaos.faults import KINDS
from tests.chaos.run import LAST, plan

pytestmark = pytest.mark.timeout(600)


def test_a_plan_follows_its_seed_and_has_every_kind():
    names = plan(7, 200, list(KINDS))
    assert names == plan(7, 200, list(KINDS)) != plan(8, 200, list(KINDS))
    assert (len(names), set(names), names[-2:]) == (200, set(KINDS), LAST)


def has_races_and_events(record):
    return {effect.verb for effect in record.effects} >= {"run", "start", "cancel", "publish"}


def test_every_promise_holds_through_a_short_run(inject):
    names = [
        *("kill_subscriber", "kill_leader", "leap_leader", "cut_database", "kill_pooler"),
        *("kill_broker", "terminate_starting_subscriber", "freeze_subscriber", "restart_database"),
    ]
    record = inject(names, until=has_races_and_events)
    print(*(f"{line.source} {line.text}" for line in record.log), sep="\n")
    assert check(record) == []
    assert sorted(record.faults) == sorted(names)
