"""All that happens in the library because time has passed."""

from django.core.mail import send_mail
from django.db import transaction
from django.utils import timezone

from haspassed import Due, Subscriber
from lending.models import Fine, Hold, Loan

PENCE_A_DAY = 20

library = Subscriber("library", zone="Europe/London", store="django://default")


@library.countdown("overdue")
def overdue(due: Due) -> None:
    loan = Loan.objects.get(pk=due.key)
    fine.start_sync(due.key, days=1, repeat=1, group=f"loan-{loan.pk}")
    tell(loan.member, f"{loan.book} is overdue")


@library.countdown("fine")
def fine(due: Due) -> None:
    Fine.objects.create(loan_id=due.key, day=timezone.localdate(due.at), pence=PENCE_A_DAY)


@library.countdown("lapse")
def lapse(due: Due) -> None:
    hold = Hold.objects.get(pk=due.key)
    hold.delete()
    offer(hold.book)


def offer(book) -> None:
    """Keep a book for three whole days for the first in its queue."""
    if hold := book.holds.order_by("pk").first():
        hold.is_ready = True
        hold.save()
        lapse.start_sync(str(hold.pk), days=3, whole=True)
        tell(hold.member, f"{book} is ready for you")


def tell(member, subject: str) -> None:
    transaction.on_commit(lambda: send_mail(subject, "", None, [member.email]))
