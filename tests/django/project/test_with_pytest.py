import threading

import pytest
from asgiref.sync import sync_to_async
from django.db import connections, transaction
from lending.models import Book
from lending.timers import library, overdue

from haspassed import Subscriber
from haspassed.testing import HandlerFailed

START = "2027-03-01T10:00:00Z"


def test_the_clock_may_be_asked_for_before_the_database(fake_clock, db):
    clock = fake_clock(library, start=START)
    overdue.start_sync("k", days=21)
    clock.advance_sync(days=1)
    assert overdue.remaining_sync("k") == 20


@pytest.mark.django_db
def test_other_subscribers_get_a_store_of_their_own(fake_clock):
    billing, heard = Subscriber("billing", zone="UTC", store="sqlite:///never.db"), []
    billing.on_event("lent", name="note")(lambda event: heard.append(event.data))
    clock = fake_clock(library, billing, start=START)
    library.publish_sync("lent", 7)
    clock.advance_sync(seconds=1)
    assert (heard, clock.store) == ([7], "memory://")


@pytest.mark.django_db
def test_a_handler_that_overruns_is_undone(fake_clock):
    shop = Subscriber("shop", zone="UTC", store="django://default")

    @shop.countdown("slow", timeout=0.05)
    def slow(due):
        while True:
            Book.objects.create()
            threading.Event().wait(0.01)

    clock = fake_clock(shop, start=START)
    slow.start_sync("k", days=1)
    with pytest.raises(HandlerFailed, match="timeout"):
        clock.advance_sync(days=1)
    assert not Book.objects.exists()


def test_a_test_with_no_database_is_told_so(fake_clock):
    with pytest.raises((ValueError, RuntimeError), match="django_db"):
        fake_clock(library)


@pytest.fixture
def clock(fake_clock):
    return fake_clock(library, start=START)


@pytest.mark.django_db(transaction=True)
async def test_an_async_test_commits(clock):
    await overdue.start("k", days=21)
    await clock.advance(days=1)
    assert await overdue.remaining("k") == 20
    await sync_to_async(connections.close_all)()


@pytest.mark.django_db
async def test_and_is_told_so_if_it_does_not(clock):
    with pytest.raises(RuntimeError, match="transaction=True"):
        await overdue.start("k", days=21)


@pytest.mark.django_db(transaction=True)
async def test_an_async_test_may_make_its_own_clock(fake_clock):
    clock = fake_clock(library, start=START)
    await overdue.start("k", days=21)
    await clock.advance(days=2)
    assert await overdue.remaining("k") == 19
    await sync_to_async(connections.close_all)()


@pytest.mark.django_db
def test_a_hook_that_raises_fails_the_test(fake_clock):
    shop = Subscriber("shop", zone="UTC", store="django://default")
    hand_over = shop.countdown("hand over")(lambda due: transaction.on_commit(lambda: 1 / 0))
    clock = fake_clock(shop, start=START)
    hand_over.start_sync("k", days=1)
    with pytest.raises(HandlerFailed, match="has committed, and a hook then failed: ZeroDivisionError"):
        clock.advance_sync(days=1)
    clock.advance_sync(days=1)
    assert hand_over.get_sync("k") is None
