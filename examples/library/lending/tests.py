from datetime import UTC, date, datetime
from unittest.mock import patch

from django.contrib.auth.models import User
from django.core import mail
from django.test import TestCase

from haspassed import DayHasPassed
from haspassed.testing import FakeClock, rehearse_sync
from lending.models import Book, Fine, Hold, Loan
from lending.timers import library, overdue


class LendingTest(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.book = Book.objects.create(title="Middlemarch")
        cls.first, cls.second, cls.third = (
            User.objects.create(username=name, email=f"{name}@example.com")
            for name in ("first", "second", "third")
        )

    def setUp(self):
        self.clock = self.enterContext(FakeClock(library, start="2027-03-01T10:00:00Z", patch_time=True))

    def post(self, member, path):
        self.client.force_login(member)
        return self.client.post(path, follow=True)

    def borrow(self, member):
        return self.post(member, f"/books/{self.book.pk}/borrow")

    def mails(self):
        return [(message.to[0].partition("@")[0], message.subject) for message in mail.outbox]

    def test_a_loan_is_due_in_21_days(self):
        self.assertContains(self.borrow(self.first), "Middlemarch is overdue from 22 March.")
        loan = Loan.objects.get()
        self.assertEqual(loan.borrowed_at, datetime(2027, 3, 1, 10, tzinfo=UTC))
        self.clock.tick_sync(DayHasPassed, 20)
        self.client.force_login(self.first)
        self.assertEqual(self.client.get(f"/loans/{loan.pk}").json(), {"days_left": 1, "pence": 0})
        self.assertEqual(self.mails(), [])
        self.clock.tick_sync(DayHasPassed)
        self.assertEqual(self.mails(), [("first", "Middlemarch is overdue")])

    def test_each_day_late_is_fined_until_the_book_is_back(self):
        self.borrow(self.first)
        loan = Loan.objects.get().pk
        self.clock.advance_to_sync("2027-03-30T12:00:00+01:00")  # the clocks went forward on the 28th
        self.post(self.first, f"/loans/{loan}/return")
        self.clock.advance_sync(days=30)
        days = Fine.objects.order_by("day").values_list("day", flat=True)
        self.assertEqual(list(days), [date(2027, 3, day) for day in range(23, 31)])

    def test_an_outage_loses_no_fine(self):
        self.borrow(self.first)
        self.clock.outage_sync(days=31)
        self.assertEqual(Fine.objects.count(), 10)

    def test_a_loan_that_is_rolled_back_leaves_no_countdown(self):
        with patch("lending.views.redirect", side_effect=OSError), self.assertRaises(OSError):
            self.borrow(self.first)
        self.assertEqual(library.pending_sync(), [])

    def test_a_return_that_is_rolled_back_keeps_its_countdown(self):
        self.borrow(self.first)
        loan = Loan.objects.get().pk
        with patch("lending.views.offer", side_effect=OSError), self.assertRaises(OSError):
            self.post(self.first, f"/loans/{loan}/return")
        self.assertEqual(overdue.remaining_sync(str(loan)), 21)

    def test_a_hold_lapses_and_passes_to_the_next_member(self):
        self.borrow(self.first)
        loan = Loan.objects.get().pk
        for member in self.second, self.third:
            self.post(member, f"/books/{self.book.pk}/hold")
        self.post(self.first, f"/loans/{loan}/return")
        self.clock.tick_sync(DayHasPassed, 3)
        self.assertContains(self.borrow(self.third), "or kept for another member")
        self.clock.tick_sync(DayHasPassed)
        self.assertEqual(self.mails(), [("third", "Middlemarch is ready for you")])
        self.assertContains(self.borrow(self.third), "Yours for 21 more days")
        self.assertEqual((Hold.objects.count(), len(library.pending_sync())), (0, 1))


class RehearsalTest(TestCase):
    def test_no_outage_or_crash_changes_the_fines(self):
        book, member = Book.objects.create(title="Middlemarch"), User.objects.create(username="member")

        def story(clock):
            Fine.objects.all().delete()
            Loan.objects.all().delete()
            self.client.force_login(member)  # a session lasts only two weeks
            self.client.post(f"/books/{book.pk}/borrow")
            clock.advance_sync(days=24)
            return sorted(Fine.objects.values_list("day", flat=True))

        fines = rehearse_sync(story, library, start="2027-03-01T10:00:00Z", patch_time=True, runs=12)
        self.assertEqual(fines, [date(2027, 3, day) for day in (23, 24, 25)])
