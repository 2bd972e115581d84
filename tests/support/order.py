"""How pytest's workers share the tests: a file at a time, and the longest first."""

import gc

import pytest

PRIVATE_NODE = "private_node"
LONGEST = [
    PRIVATE_NODE,
    "tests/chaos/test_short_run.py",
    "tests/stores/test_migration.py",
    "tests/system/",
    "tests/examples/",
    "tests/progress/",
    "tests/django/",
    "tests/chaos/",
    "tests/staging/",
    "tests/dashboard/",
    "tests/testing/",
    "tests/subscriber/",
]


def group_of(item):
    """All that need a broker of their own go to one worker, so that only one such broker boots."""
    return PRIVATE_NODE if PRIVATE_NODE in item.fixturenames else item.nodeid.partition("::")[0]


def rank_of(item):
    group = group_of(item)
    return next((rank for rank, start in enumerate(LONGEST) if group.startswith(start)), len(LONGEST))


@pytest.hookimpl(tryfirst=True)  # before pytest-xdist reads the marks
def pytest_collection_modifyitems(items):
    items.sort(key=rank_of)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all the tests and all the libraries
