"""Run by both of Django's and pytest's runners."""

import threading

from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django.utils import timezone
from lending.models import Book

from haspassed import Subscriber
from haspassed.testing import FakeClock, HandlerFailed

START = "2027-03-01T10:00:00Z"
shop = Subscriber("shop", zone="UTC", store="django://default")
seen = []


@shop.countdown("restock")
def restock(due):
    Book.objects.create(title=f"{due.key} after {Book.objects.count()} on {timezone.now():%d}")
    transaction.on_commit(lambda: seen.append((due.key, threading.current_thread())))
    if due.key == "bad":
        raise KeyError(due.key)
    if due.key == "chained":
        async_to_sync(restock.start)("next", days=1)
        shop.publish_sync("restocked")


def titles():
    return sorted(Book.objects.values_list("title", flat=True))


class Cases:
    def setUp(self):
        seen.clear()
        self.assertEqual(shop.pending_sync(), [])  # every test leaves a key behind
        Book.objects.create(title="first")

    def test_a_handler_sees_the_tests_rows_and_its_hooks_run(self):
        with FakeClock(shop, start=START, patch_time=True) as clock:
            restock.start_sync("chained", days=1)
            restock.start_sync("later", days=9)
            clock.advance_sync(days=2)
        self.assertEqual(titles(), ["chained after 1 on 02", "first", "next after 2 on 03"])
        self.assertEqual(seen, [(key, threading.current_thread()) for key in ("chained", "next")])
        self.assertEqual([event.type for event in clock.published], ["restocked"])

    def test_a_failure_is_undone_and_the_test_goes_on(self):
        with FakeClock(shop, start=START) as clock:
            restock.start_sync("bad", days=1)
            with self.assertRaisesRegex(HandlerFailed, "KeyError"):
                clock.advance_sync(days=1)
        self.assertEqual((titles(), seen, restock.get_sync("bad").state), (["first"], [], "failing"))

    async def test_an_async_test_is_the_same(self):
        async with FakeClock(shop, start=START, patch_time=True) as clock:
            await restock.start_many(["a"], days=1, repeat=9)
            await clock.advance(days=1)
        self.assertEqual(await sync_to_async(titles)(), ["a after 1 on 02", "first"])
        self.assertEqual(seen, [("a", threading.main_thread())])

    def test_a_call_needs_no_clock(self):
        restock.start_sync("k", days=3)
        with self.assertNumQueries(3):
            restock.get_sync("k")


class InATransaction(Cases, TestCase):
    pass


class WithCommits(Cases, TransactionTestCase):
    pass


class WithNoDatabase(SimpleTestCase):
    def test_a_call_is_refused_as_a_query_is(self):
        with self.assertRaisesRegex(AssertionError, "Database .* not allowed"):
            restock.start_sync("k", days=3)
