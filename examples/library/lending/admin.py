from django.contrib import admin

from lending.models import Book, Fine

admin.site.register(Book)
admin.site.register(Fine, list_display=["loan", "day", "pence"])
