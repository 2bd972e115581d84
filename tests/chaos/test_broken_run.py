"""The fault run on a product with flaws patched in."""

import pytest

from tests.chaos.checker import check

pytestmark = pytest.mark.timeout(400)


def test_a_product_that_is_broken_on_purpose_is_caught(inject):
    names = ["kill_leader", "cut_database"] * 5
    record = inject(names, flaws=["checkpoint_first", "effects_first", "keys_unordered"])
    rules = {violation.rule for violation in check(record)}
    assert rules >= {"missing tick", "doubled effect", "out of order", "two at once"}
    assert "incident" not in rules
