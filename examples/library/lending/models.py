from django.conf import settings
from django.db import models


class Book(models.Model):
    title = models.CharField(max_length=200)

    def __str__(self):
        return self.title


class Loan(models.Model):
    book = models.ForeignKey(Book, models.PROTECT)
    member = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    borrowed_at = models.DateTimeField(auto_now_add=True)
    returned_at = models.DateTimeField(null=True)


class Fine(models.Model):
    """One for each day late. Nothing here stops a double: the handler's transaction does."""

    loan = models.ForeignKey(Loan, models.PROTECT, related_name="fines")
    day = models.DateField()
    pence = models.PositiveIntegerField()


class Hold(models.Model):
    """A place in the queue for a book. While it is ready, the book is kept for that member."""

    book = models.ForeignKey(Book, models.CASCADE, related_name="holds")
    member = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    is_ready = models.BooleanField(default=False)
