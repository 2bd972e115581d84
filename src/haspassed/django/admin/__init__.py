"""The admin's three pages. They read the subscribers' stores, and no model."""

from django.contrib import admin

from haspassed.django.admin.handlers import HandlerAdmin
from haspassed.django.admin.keys import KeyAdmin
from haspassed.django.admin.runs import RunAdmin
from haspassed.django.models import Handler, Key, Run

admin.site.register(Key, KeyAdmin)
admin.site.register(Handler, HandlerAdmin)
admin.site.register(Run, RunAdmin)
