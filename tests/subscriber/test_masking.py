"""A handler's exception is somebody else's text, wherever it goes."""

import importlib
import json
import sqlite3
from contextlib import closing

import pytest

from haspassed import Retry, Subscriber
from haspassed.operations import Operator
from haspassed.stores.records import HistoryRow
from haspassed.testing import FakeClock, HandlerFailed

RAW = "no postgresql://app:s3cret@db/x \u202egnp\x1b[2J"
SHOWN = r"no postgresql://app:***@db/x \u202egnp\x1b[2J"


class Unspeakable(Exception):
    def __str__(self):
        raise TypeError

    __repr__ = __str__


def leaks(text):
    return [each for each in ("s3cret", "\u202e", "\x1b") if each in text]


async def test_an_exception_is_masked_in_the_store_the_log_and_then(sqlite_url, tmp_path, caplog):
    caplog.set_level("INFO")
    importlib.import_module("opentelemetry.trace")  # a span is given the error too
    billing, errors = Subscriber("billing", zone="UTC"), []

    def fail(due):
        raise Unspeakable if due.key == "mute" else OSError(RAW)

    retry = Retry(after=[], on=(OSError, Unspeakable), then=lambda due: errors.append(due.error))
    expected, other = billing.countdown("expected", retry=retry)(fail), billing.countdown("other")(fail)
    async with FakeClock(billing, store=sqlite_url) as clock:
        await expected.start_many(["key", "mute"], days=1)
        await other.start("\u202ekey", days=2)
        with pytest.raises(HandlerFailed) as failed:
            await clock.advance(days=2)
        pending = await other.get("\u202ekey")
    assert errors == [f"OSError: {SHOWN}", "Unspeakable: <exception str() failed>"]
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        stored = "".join(database.iterdump()).replace("\u202ekey", "")
    for text in stored, caplog.text, str(failed.value), pending.error, str(clock.history[-1]):
        assert (SHOWN in text, leaks(text)) == (True, [])
    assert isinstance(caplog.records[-1].exc_info[1], OSError)


async def test_an_error_that_the_first_release_stored_is_masked_when_it_is_shown():
    billing = Subscriber("billing", zone="UTC", store="memory://")
    expire = billing.countdown("expiry")(print)
    await expire.start("key", days=1)

    def store_as_it_came(tx):
        [row] = tx.find([("expiry", "key")]).values()
        tx.put([row.changed(state="deferred", retry_at_ms=0, attempts=1, error=RAW)])
        tx.record([HistoryRow("expiry", "key", row.subject, None, 0, 1, 1, "failed", 0, 0, 0, RAW)])

    await billing._access.store.write("billing", store_as_it_came)
    operator = Operator(billing)
    assert (await expire.get("key")).error == SHOWN
    for report in await operator.overview(), await operator.key("key"), await operator.runs():
        assert json.dumps(SHOWN) in json.dumps(report)
