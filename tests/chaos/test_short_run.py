"""The fault run in brief: once on the product, and once on a product with flaws."""

from functools import partial

import pytest

from haspassed.testing.node import find_server
from tests.chaos.checker import check
from tests.chaos.faults import KINDS
from tests.chaos.replica import find_faketime
from tests.chaos.run import LAST, plan, run
from tests.support.needs import need
from tests.support.postgres import find_postgres

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def inject():
    need(find_faketime(), "libfaketime")
    return partial(run, need(find_server(), "rabbitmq-server"), need(find_postgres(), "PostgreSQL"), seed=1)


def test_a_plan_follows_its_seed_and_has_every_kind():
    names = plan(7, 200, list(KINDS))
    assert names == plan(7, 200, list(KINDS)) != plan(8, 200, list(KINDS))
    assert (len(names), set(names), names.index(LAST)) == (200, set(KINDS), 199)


def test_every_promise_holds_through_a_short_run(inject):
    names = [
        *("kill_leader", "kill_subscriber", "freeze_leader", "cut_database", "step_forwards", "delete_lease"),
        *("freeze_subscriber", "cut_leader", "black_hole_subscriber", "restart_database", "kill_broker"),
    ]
    record = inject(names)
    print(*(f"{line.source} {line.text}" for line in record.log), sep="\n")
    assert check(record) == []
    assert sorted(record.faults) == sorted(names)


def test_a_product_that_is_broken_on_purpose_is_caught(inject):
    record = inject(["kill_leader", "kill_subscriber"] * 5, flaws=["checkpoint_first", "effects_first"])
    assert {violation.rule for violation in check(record)} == {"missing tick", "doubled effect"}
