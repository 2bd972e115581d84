"""Payloads with a declared type, and without."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from haspassed import Retry, Start
from haspassed.testing import FakeClock

NOW = "2027-03-25T15:00:00Z"
MIDNIGHT = "2027-03-26T00:00:00Z"


class Invoice(BaseModel):
    id: UUID
    total: Decimal = Field(alias="sum")
    sent: datetime
    lines: dict[int, int]


@dataclass
class Plan:
    name: str
    seats: int


INVOICE = Invoice(id=UUID(int=7), sum="19.90", sent=datetime(2027, 3, 1, 9, 0, 0, 5, UTC), lines={17: 2})


async def test_a_model_comes_back_whole_from_every_call(subscriber_on, store_url):
    billing, fired = subscriber_on(None), []
    overdue = billing.countdown("overdue", payload_type=Invoice)(fired.append)
    async with FakeClock(billing, start=NOW, store=store_url) as clock:
        await overdue.start("a", days=1, payload=INVOICE)
        await overdue.start_many([Start("b", days=1, payload=INVOICE.model_dump(by_alias=True))])
        seen = [await overdue.get("a"), await overdue.extend("a", days=1), *await billing.pending()]
        await clock.advance(days=2)
    assert [each.payload for each in seen + fired] == [INVOICE] * 6
    assert str(fired[0].payload.total) == "19.90"


@pytest.mark.parametrize(
    ("payload_type", "given", "back"),
    [
        (None, {"17": (2, 3)}, {"17": [2, 3]}),
        (dict[int, tuple[int, int]], {17: (2, 3)}, {17: (2, 3)}),
        (Plan, {"name": "Zoë\0", "seats": "3"}, Plan("Zoë\0", 3)),
        (Plan | None, None, None),
        (set[UUID], {UUID(int=1)}, {UUID(int=1)}),
        (int, 0, 0),
    ],
)
async def test_what_comes_back(subscriber_on, payload_type, given, back):
    expire = subscriber_on("memory://").countdown("expiry", payload_type=payload_type)(print)
    await expire.start("k", days=1, payload=given)
    assert (await expire.get("k")).payload == back


@pytest.mark.parametrize("fold", [0, 1])
async def test_a_datetime_in_a_repeated_hour_keeps_its_instant(subscriber_on, fold):
    expire = subscriber_on("memory://").countdown("expiry", payload_type=dict[str, list[datetime]])(print)
    moment = datetime(2027, 10, 31, 1, 30, tzinfo=ZoneInfo("Europe/London"), fold=fold)
    await expire.start("k", days=1, payload={"paid": [moment]})
    assert (await expire.get("k")).payload == {"paid": [datetime(2027, 10, 31, fold, 30, tzinfo=UTC)]}


class Bill(pydantic.BaseModel):
    total: int
    token: str = pydantic.Field("", exclude=True)


class TaxedBill(Bill):
    vat: int


@pytest.mark.parametrize(
    ("payload_type", "given", "message"),
    [
        (None, UUID(int=1), "must be JSON, unless the countdown has a payload_type="),
        (None, {"sum": Decimal(1)}, "payload_type="),
        (None, [datetime(2027, 1, 1, tzinfo=UTC)], "payload_type="),
        (Plan, {"name": "team"}, "does not fit.*seats: Field required"),
        (Plan, None, "does not fit"),
        (Bill, TaxedBill(total=1, vat=2), "would not come back"),
        (Bill, Bill(total=1, token="t"), "would not come back"),
        (float, float("nan"), "does not fit"),
        (SecretStr, "hunter2", "would not come back"),
        (dict[str, Any], {"id": UUID(int=1)}, "would not come back"),
        (Any, object(), "would not come back"),
        (str, "\ud800", "would not come back"),
        (str, "x" * 70_000, "the limit is 65536"),
    ],
    ids=range(13),
)
async def test_a_bad_payload_is_refused_and_stores_nothing(subscriber_on, payload_type, given, message):
    billing = subscriber_on("memory://")
    expire = billing.countdown("expiry", payload_type=payload_type)(print)
    with pytest.raises((TypeError, ValueError), match=message):
        await expire.start("k", days=1, payload=given)
    with pytest.raises((TypeError, ValueError), match=f"key 'k': .*{message}"):
        await expire.start_many([Start("k", days=1, payload=given)])
    assert await billing.pending() == []


@pytest.mark.parametrize("batch", [None, 10])
async def test_one_that_no_longer_fits_fails_alone_until_the_type_takes_it(
    subscriber_on, replica, sql_url, batch
):
    fired, suspended = [], []

    def deploy(payload_type):
        billing = subscriber_on(sql_url)
        retry = Retry(after=[], on=ValueError, then=suspended.append)  # which must not take it for expected
        declare = billing.countdown("renew", payload_type=payload_type, batch=batch, retry=retry)
        return billing, declare(fired.extend if batch else fired.append)

    _, renew = deploy(None)
    await renew.start_many(["a", "c"], days=1, payload={"name": "team", "seats": 3})
    await renew.start("b", days=1, payload={"name": "old"})
    billing, renew = deploy(Plan)
    await (await replica(billing)).hear(MIDNIGHT)
    [left] = await billing.pending()
    assert [due.key for due in fired] == ["a", "c"]
    assert (left.key, left.state, left.payload) == ("b", "failing", '{"name": "old"}')
    assert "no longer fits its type (seats: Field required)" in left.error
    await (await replica(deploy(Plan | dict)[0])).wait(300)
    assert (fired[-1].payload, suspended) == ({"name": "old"}, [])


async def test_a_validator_that_raises_hides_no_key(subscriber_on):
    prices = {"team": 5}
    billing = subscriber_on("memory://")
    on_sale = Annotated[str, AfterValidator(lambda name: prices[name] and name)]
    await billing.countdown("renew", payload_type=on_sale)(print).start("k", days=1, payload="team")
    prices.clear()
    assert [each.payload for each in await billing.pending()] == ['"team"']
