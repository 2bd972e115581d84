import policies as service
import pytest
from fastapi.testclient import TestClient

from haspassed import DayHasPassed


@pytest.fixture
def clock(engine, fake_clock, monkeypatch):
    """The routes and the handlers share one new database, as they do in production."""
    monkeypatch.setattr(service, "engine", engine)
    service.Base.metadata.create_all(engine)
    return fake_clock(service.policies, store=engine, start="2027-03-25T15:00:30Z")


@pytest.fixture
def api(clock):
    return TestClient(service.app)


def apply(api, zone="Europe/London"):
    return api.post("/policies", json={"id": "p1", "zone": zone, "days": 5})


def policy(api):
    return api.get("/policies/p1").json()


def test_a_policy_valid_for_five_days_expires_when_the_fifth_has_passed(api, clock):
    apply(api)
    api.post("/policies/p1/payment")
    clock.tick_sync(DayHasPassed, times=4)
    assert (policy(api)["status"], policy(api)["days_left"]) == ("active", 1)

    clock.tick_sync(DayHasPassed)

    assert policy(api)["status"] == "expired"


@pytest.mark.parametrize(
    ("zone", "reminded", "expired"),
    [
        ("Europe/London", "2027-03-28T00:00:00+00:00", "2027-03-30T00:00:00+01:00"),
        ("America/New_York", "2027-03-28T00:00:00-04:00", "2027-03-30T00:00:00-04:00"),
    ],
)
def test_days_end_at_the_holders_midnight(api, clock, zone, reminded, expired):
    apply(api, zone)
    api.post("/policies/p1/payment")
    clock.advance_sync(weeks=1)
    history = policy(api)["history"]
    assert (history["reminded"], history["expired"]) == (reminded, expired)


def test_the_holder_has_a_full_fifteen_minutes_to_pay(api, clock):
    apply(api)
    clock.advance_sync(minutes=15)
    assert api.post("/policies/p1/payment").json()["status"] == "active"
    clock.advance_sync(hours=1)
    assert policy(api)["status"] == "active"


def test_an_unpaid_policy_lapses_and_applying_again_buys_no_time(api, clock):
    apply(api)
    clock.advance_sync(minutes=10)
    assert apply(api).status_code == 409
    clock.advance_sync(minutes=6)
    assert policy(api)["status"] == "lapsed"
    assert api.post("/policies/p1/payment").status_code == 409
