"""The desk. A view's rows and its countdowns commit together, or not at all."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.db.models import Sum
from django.http import JsonResponse
from django.shortcuts import aget_object_or_404, get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from lending.models import Book, Hold, Loan
from lending.timers import lapse, library, offer, overdue


@login_required
def desk(request):
    books = list(Book.objects.order_by("title"))
    for book in books:
        book.state, book.action, book.url = as_seen_by(request.user, book)
    return render(request, "lending/desk.html", {"books": books})


def as_seen_by(member, book):
    """Where a book is, and the button that this member gets, with its address."""
    loan, kept = book.loan_set.filter(returned_at=None).first(), book.holds.filter(is_ready=True).first()
    if loan and loan.member == member:
        days = overdue.remaining_sync(str(loan.pk))
        return f"Yours for {days} more days" if days else "Overdue", "Return", f"/loans/{loan.pk}/return"
    if not loan and (not kept or kept.member == member):
        return "Kept for you" if kept else "On the shelf", "Borrow", f"/books/{book.pk}/borrow"
    if book.holds.filter(member=member).exists():
        return "Reserved by you", None, None
    return "Out" if loan else "Kept for another member", "Reserve", f"/books/{book.pk}/hold"


def back_to_the_desk(request, message):
    messages.info(request, message)
    return redirect("/")


@login_required
@require_POST
@transaction.atomic
def borrow(request, book):
    book = get_object_or_404(Book.objects.select_for_update(), pk=book)
    kept = book.holds.filter(is_ready=True).first()
    if book.loan_set.filter(returned_at=None).exists() or (kept and kept.member != request.user):
        return back_to_the_desk(request, f"{book} is out, or kept for another member.")
    if kept:
        lapse.cancel_sync(str(kept.pk))
        kept.delete()
    loan = Loan.objects.create(book=book, member=request.user)
    due_at = overdue.start_sync(str(loan.pk), days=21, group=f"loan-{loan.pk}")
    return back_to_the_desk(request, f"{book} is overdue from {timezone.localdate(due_at):%d %B}.")


@login_required
@require_POST
@transaction.atomic
def give_back(request, loan):
    loans = Loan.objects.filter(member=request.user, returned_at=None)
    loan = get_object_or_404(loans, pk=loan)
    library.cancel_sync(group=f"loan-{loan.pk}")  # first, as a handler locks its key before any row
    if loans.filter(pk=loan.pk).update(returned_at=timezone.now()):
        offer(loan.book)
    return back_to_the_desk(request, f"Thank you for returning {loan.book}.")


@login_required
@require_POST
def hold(request, book):
    hold, _ = Hold.objects.get_or_create(book=get_object_or_404(Book, pk=book), member=request.user)
    return back_to_the_desk(request, f"You have reserved {hold.book}.")


@login_required
async def loan(request, loan):
    loan = await aget_object_or_404(Loan, pk=loan, member=await request.auser())
    fines = await loan.fines.aaggregate(pence=Sum("pence", default=0))
    return JsonResponse({"days_left": await overdue.remaining(str(loan.pk)), **fines})
