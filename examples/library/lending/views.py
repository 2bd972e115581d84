"""The desk. A view's rows and its countdowns commit together, or not at all."""

from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.db.models import Sum
from django.http import JsonResponse
from django.shortcuts import aget_object_or_404, get_object_or_404
from django.utils import timezone
from django.views.decorators.http import require_POST

from lending.models import Book, Hold, Loan
from lending.timers import lapse, library, offer, overdue


@login_required
@require_POST
@transaction.atomic
def borrow(request, book):
    book = get_object_or_404(Book.objects.select_for_update(), pk=book)
    kept = book.holds.filter(is_ready=True).first()
    if book.loan_set.filter(returned_at=None).exists() or (kept and kept.member != request.user):
        return JsonResponse({"error": "it is out, or kept for another member"}, status=409)
    if kept:
        lapse.cancel_sync(str(kept.pk))
        kept.delete()
    loan = Loan.objects.create(book=book, member=request.user)
    due_at = overdue.start_sync(str(loan.pk), days=21, group=f"loan-{loan.pk}")
    return JsonResponse({"loan": loan.pk, "due_at": due_at}, status=201)


@login_required
@require_POST
@transaction.atomic
def give_back(request, loan):
    loans = Loan.objects.filter(member=request.user, returned_at=None)
    loan = get_object_or_404(loans, pk=loan)
    library.cancel_sync(group=f"loan-{loan.pk}")  # first, as a handler locks its key before any row
    if loans.filter(pk=loan.pk).update(returned_at=timezone.now()):
        offer(loan.book)
    return JsonResponse({})


@login_required
@require_POST
def hold(request, book):
    hold, _ = Hold.objects.get_or_create(book=get_object_or_404(Book, pk=book), member=request.user)
    return JsonResponse({"hold": hold.pk}, status=201)


@login_required
async def loan(request, loan):
    loan = await aget_object_or_404(Loan, pk=loan, member=await request.auser())
    owed = await loan.fines.aaggregate(pence=Sum("pence", default=0))
    return JsonResponse({"days_left": await overdue.remaining(str(loan.pk)), **owed})
