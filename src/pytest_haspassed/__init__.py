"""The pytest plugin. It is a package of its own, so that a run which uses no fixture imports no haspassed.

The fixtures are plain ones, and so serve plain tests, pytest-asyncio and anyio alike.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from haspassed.testing import FakeClock
    from haspassed.testing.exchange import OwnExchange

_RUNS_SHOWN = 20


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: "pytest.CallInfo[None]") -> Generator[None, Any, None]:
    """Under a failed test, show what its fake clock ran last."""
    report = (yield).get_result()
    clocks = getattr(sys.modules.get("haspassed.testing.fake_clock"), "LATEST", None)
    if clocks and report.failed and (history := clocks[0].history):
        earlier = [f"... {len(history) - _RUNS_SHOWN:,} earlier runs"] if history[_RUNS_SHOWN:] else []
        report.sections.append(
            ("haspassed history", "\n".join([*earlier, *map(str, history[-_RUNS_SHOWN:])]))
        )
    if clocks and call.when == "teardown":
        clocks.clear()


@pytest.fixture
def fake_clock(request: pytest.FixtureRequest) -> "Iterator[Callable[..., FakeClock]]":
    """A function that takes FakeClock's arguments, and returns a clock that is entered until the test ends.

    Entering blocks, so a subscriber in `wait_for` must not be running on the test's own event loop.
    """
    from haspassed.testing import FakeClock

    # pytest-django's database is set up first, so that the clock is left before it is taken away.
    for name in {"db", "transactional_db"}.intersection(request.fixturenames):
        if request.config.pluginmanager.has_plugin("django"):
            request.getfixturevalue(name)
    with ExitStack() as stack:

        def enter(*subscribers: Any, **options: Any) -> FakeClock:
            return stack.enter_context(FakeClock(*subscribers, **options))

        yield enter


@pytest.fixture(scope="session")
def haspassed_broker() -> Iterator[str]:
    """The URL of one RabbitMQ for the whole run. With none to be had it skips, or fails where CI is set."""
    from haspassed.testing import NoBroker, rabbitmq_broker

    with ExitStack() as stack:
        try:
            url = stack.enter_context(rabbitmq_broker())
        except NoBroker as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))
        yield url


@pytest.fixture
def haspassed_exchange(haspassed_broker: str) -> "Iterator[OwnExchange]":
    """`.url` and an `.exchange` for this test alone, which is removed with its queues afterwards.

    Stop the test's subscribers first, as a fixture that depends on this one does: a live one makes its
    queue again. Add to `.subscribers` the names of any that run elsewhere and that no clock waits for.
    """
    from haspassed.testing.exchange import own_exchange

    with own_exchange(haspassed_broker) as exchange:
        yield exchange
