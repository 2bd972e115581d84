"""The billing example on PostgreSQL, with a real worker."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import sqlalchemy as sa
from sqlalchemy.orm import Session

from haspassed.recurrence import format_instant
from tests.subscriber.conftest import host_time, replica, subscriber_on  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples/billing/subscriptions.py"
DAY = 86400


async def test_nobody_is_charged_after_a_cancel_at_any_moment(
    postgresql_url,
    monkeypatch,
    replica,  # noqa: F811
    host_time,  # noqa: F811
):
    """One customer after another cancels, each one statement later into the end of the trial."""
    monkeypatch.setenv("DATABASE_URL", postgresql_url.replace("postgresql:", "postgresql+psycopg:"))
    monkeypatch.setattr("haspassed.subscriber.handlers.read_rate", lambda rate: None)  # time stands still
    service = SimpleNamespace(**runpy.run_path(EXAMPLE))
    running, charged, cancels = await replica(service.billing), service.cards.charged, []
    statements, moment = count(), None

    def call(function, argument):
        with Session(service.engine) as db, db.begin():
            function(db, argument)
        return len(charged)

    async def pass_days(days):
        await running.hear(format_instant(int(host_time.seconds) + days * DAY))

    @sa.event.listens_for(service.engine, "after_cursor_execute")
    def cancel_now(connection, cursor, statement, *_):
        if "heartbeats AS h" not in statement and next(statements) == moment:
            cancels.append(web.submit(call, service.cancel_plan, customer))
            wait(cancels, timeout=0.05)  # it may be waiting for the handler

    outcomes = set()
    with ThreadPoolExecutor(1) as web:
        for number in count():
            customer, before = f"c{number}", len(charged)
            await asyncio.to_thread(
                call, service.sign_up, service.Plan(customer=customer, zone="UTC", price=9)
            )
            await pass_days(13)
            statements, moment = count(), number
            await pass_days(1)
            moment = None
            if len(cancels) == number:  # the trial and its charge had no more statements
                break
            when_cancelled = await asyncio.wrap_future(cancels[-1])
            await pass_days(40)
            assert (len(charged), await service.billing.pending()) == (when_cancelled, [])
            outcomes.add(when_cancelled - before)
    assert outcomes == {0, 1}
    await running.stop()
    service.engine.dispose()
