"""Both services taken through a year in step: in this process, and as real ones on a real RabbitMQ."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import billing
import httpx
import policies
import pytest
from fastapi.testclient import TestClient

START = "2027-01-01T12:00:00Z"


@pytest.fixture
def api(haspassed_exchange, tmp_path):
    """Starts both services, and gives a client of the policy service. Their logs are in tmp_path."""
    with ExitStack() as stack:

        def start(name, *command, **options):
            settings = {
                "HASPASSED_BROKER": haspassed_exchange.url,
                "HASPASSED_EXCHANGE": haspassed_exchange.exchange,
                "HASPASSED_SIMULATED": "true",
                "DATABASE_URL": f"sqlite:///{tmp_path}/{name}.db",
            }
            process = subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=Path(__file__).parent,
                env=os.environ | settings,
                stderr=stack.enter_context((tmp_path / f"{name}.log").open("w")),
                **options,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)

        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        start("policies", "uvicorn", "policies:app", "--fd", str(server.fileno()), pass_fds=[server.fileno()])
        start("billing", "haspassed", "subscribe", "billing:billing")
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        yield stack.enter_context(httpx.Client(base_url=url, timeout=30, trust_env=False))


def live_a_year(clock, api, billing_database):
    for id, zone, days in [
        ("london", "Europe/London", 180),
        ("new-york", "America/New_York", 365),
        ("unpaid", "Europe/London", 30),
    ]:
        api.post("/policies", json={"id": id, "zone": zone, "days": days}).raise_for_status()
    clock.advance_sync(minutes=10)
    api.post("/policies/london/payment").raise_for_status()
    api.post("/policies/new-york/payment").raise_for_status()

    clock.advance_sync(days=365)

    with closing(sqlite3.connect(billing_database)) as ledger:
        invoices = ledger.execute("SELECT month, account FROM invoices ORDER BY id").fetchall()
        assert ledger.execute("SELECT id FROM accounts WHERE ended IS NULL").fetchall() == []
    assert invoices == [
        (f"2027-{month:02}-01", account)
        for month in range(1, 13)
        for account in (["london", "new-york"] if month < 6 else ["new-york"])  # London's expires in June
    ]
    assert api.get("/policies/london").json()["history"] == {
        "created": "2027-01-01T12:00:00+00:00",
        "paid": "2027-01-01T12:10:00+00:00",
        "reminded": "2027-06-28T00:00:00+01:00",
        "expired": "2027-06-30T00:00:00+01:00",
    }
    assert api.get("/policies/new-york").json()["history"]["expired"] == "2028-01-01T00:00:00-05:00"
    assert api.get("/policies/unpaid").json()["history"]["lapsed"] == "2027-01-01T12:15:00+00:00"


def test_in_process(fake_clock, engine, monkeypatch, caplog):
    caplog.set_level("INFO", logger="billing")
    monkeypatch.setattr(policies, "engine", engine)
    for service in policies, billing:
        service.Base.metadata.create_all(engine)
    clock = fake_clock(policies.policies, billing.billing, store=engine, start=START)

    live_a_year(clock, TestClient(policies.app), engine.url.database)

    assert caplog.text.count("report of") == 260  # the weekdays after 1 January
    assert [event.type for event in clock.published] == 2 * ["policy-started"] + 2 * ["policy-expired"]


def test_through_the_broker(haspassed_exchange, api, fake_clock, tmp_path):
    url, exchange = haspassed_exchange.url, haspassed_exchange.exchange
    clock = fake_clock(broker=url, exchange=exchange, wait_for=["policies", "billing"], start=START)

    live_a_year(clock, api, tmp_path / "billing.db")

    assert (tmp_path / "billing.log").read_text().count("report of") == 260
