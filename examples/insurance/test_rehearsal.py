"""No outage, crash or passing error changes who is invoiced."""

import billing
import policies
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select
from sqlalchemy.orm import Session

from haspassed.testing import awkward_starts, rehearse_sync


@pytest.mark.parametrize("start", awkward_starts("Europe/London", 2028)[3:4])  # as the clocks go forward
def test_an_expired_policy_is_never_invoiced(engine, monkeypatch, start):
    monkeypatch.setattr(policies, "engine", engine)
    api = TestClient(policies.app)

    def story(clock):
        for service in policies, billing:
            service.Base.metadata.drop_all(engine)
            service.Base.metadata.create_all(engine)
        for id, days in ("short", 4), ("long", 10):
            api.post("/policies", json={"id": id, "zone": "Europe/London", "days": days})
            api.post(f"/policies/{id}/payment")
        clock.advance_sync(days=12)
        with Session(engine) as db:
            invoices = db.scalars(select(billing.Invoice.account)).all()
        return invoices, api.get("/policies/short").json()["history"]["expired"]

    outcome = rehearse_sync(story, policies.policies, billing.billing, store=engine, start=start, runs=12)
    assert outcome == (["long"], "2028-03-30T00:00:00+01:00")
