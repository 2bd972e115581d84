"""What the pages share: a list with search, filters and actions, behind Django's permissions."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, ClassVar, NamedTuple

import django
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.core.signing import BadSignature, Signer
from django.db import Error as DatabaseError
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.http import urlencode
from sqlalchemy.exc import SQLAlchemyError

from haspassed.django.discovery import find_subscribers
from haspassed.masking import gist
from haspassed.names import check_text, suggest
from haspassed.operations import Operator
from haspassed.stores.records import NEVER
from haspassed.stores.store import Result
from haspassed.subscriber.subscriber import Subscriber
from haspassed.subscriber.worker.link import describe_trouble

PAGE = 100
MOST_SELECTED = 500
_SIGNER = "haspassed.admin"
_STORE_ERRORS = SQLAlchemyError, DatabaseError, OSError
Identity = Sequence[Any]


class Action(NamedTuple):
    label: str
    permission: str
    done: str
    warning: str | None = None  # for one that asks first


class Line(NamedTuple):
    cells: Sequence[object]
    identity: Identity = ()  # for an action: a name, a key or "", and the work as it was shown

    @property
    def value(self) -> str:
        return Signer(salt=_SIGNER).sign_object(list(self.identity))

    @property
    def label(self) -> str:
        return _label(self.identity)


class Listing(NamedTuple):
    lines: list[Line]
    after: str | None = None  # where the next page begins
    note: str = ""


class PageAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    columns: ClassVar[Sequence[str]]
    search_hint: ClassVar[str]
    verbs: ClassVar[Mapping[str, Action]] = {}

    def filters(self, subscriber: Subscriber) -> Mapping[str, Iterable[str]]:
        raise NotImplementedError

    def listing(self, request: HttpRequest, subscriber: Subscriber, given: Mapping[str, str]) -> Listing:
        raise NotImplementedError

    def act(self, operator: Operator, verb: str, identity: Identity) -> str | None:
        """Returns what there is to say beyond a count. Raises ValueError to say why nothing was changed."""
        raise NotImplementedError

    def to_confirm(self, operator: Operator, verb: str, identity: Identity) -> Line:
        """What the page that asks "Are you sure?" shows of one row. Its one cell is the text."""
        return Line([_label(identity)], identity)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.changelist_view)
        # An action locks the subscriber's progress. It must let go before the next waits for a running key.
        for alias in connections:
            view = transaction.non_atomic_requests(alias)(view)
        return [path("", view, name=f"haspassed_{self.opts.model_name}_changelist")]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        subscribers = find_subscribers()
        given = {name: text for name in request.GET if (text := str(request.GET[name]).strip())}
        name = given.get("subscriber", next(iter(subscribers), ""))
        listing, filters = Listing([]), [_filter("subscriber", subscribers, name, {}, can_be_all=False)]
        try:
            if name not in subscribers:
                raise ValueError(
                    f"no timers.py has a subscriber named {name!r}: {suggest(name, subscribers)}"
                )
            if request.method == "POST":
                return self._act(request, subscribers[name])
            kept = {each: value for each, value in given.items() if each != "after"}
            choices = self.filters(subscribers[name])
            filters += [_filter(each, choices[each], given.get(each), kept) for each in choices]
            listing = self.listing(request, subscribers[name], given)
        except ValueError as error:
            self.message_user(request, str(error), messages.ERROR)
        except _STORE_ERRORS as error:
            self.message_user(request, describe_trouble(error), messages.ERROR)
        return self._render(
            request,
            "list",
            title=f"{str(self.opts.verbose_name_plural).capitalize()} of {name}",
            columns=self.columns,
            listing=listing,
            filters=filters,
            search=given.get("q", ""),
            search_hint=self.search_hint,
            kept={each: value for each, value in given.items() if each not in ("q", "after")},
            next_page=listing.after and urlencode(given | {"after": listing.after}),
            actions={verb: each.label for verb, each in self.verbs.items() if self._may(request, each)},
        )

    def link(self, request: HttpRequest, page: str, text: object, **query: str) -> object:
        """Plain text, for a user who may not see that page."""
        if not _has_permission(request, f"view_{page}"):
            return text
        url = reverse(f"{self.admin_site.name}:haspassed_{page}_changelist")
        return format_html('<a href="{}?{}">{}</a>', url, urlencode(query), text)

    def _act(self, request: HttpRequest, subscriber: Subscriber) -> HttpResponse:
        verb, values = request.POST.get("action", ""), request.POST.getlist("_selected_action")
        back = HttpResponseRedirect(request.get_full_path())
        if verb in self.verbs and not self._may(request, self.verbs[verb]):
            raise PermissionDenied
        try:
            chosen = [Signer(salt=_SIGNER).unsign_object(value) for value in dict.fromkeys(values)]
        except BadSignature:
            chosen = []
        if verb not in self.verbs or not 0 < len(chosen) <= MOST_SELECTED:
            self.message_user(
                request, "Select some rows and an action. Nothing has changed.", messages.WARNING
            )
            return back
        action, operator = self.verbs[verb], Operator(subscriber, str(request.user))
        if action.warning and not request.POST.get("post"):
            lines = self._for_each(request, chosen, partial(self.to_confirm, operator, verb))
            context = {"title": "Are you sure?", "verb": verb, "action": action, "lines": lines}
            return self._render(request, "confirm", **context) if lines else back
        if done := self._for_each(request, chosen, partial(self._act_on, request, operator, verb)):
            things = self.opts.verbose_name if len(done) == 1 else self.opts.verbose_name_plural
            text = " ".join([f"{action.done} {len(done)} {things}.", *filter(None, done)])
            self.message_user(request, text, messages.SUCCESS)
        return back

    def _for_each(
        self, request: HttpRequest, chosen: list[Identity], call: Callable[[Identity], Result]
    ) -> list[Result]:
        """The results of the calls that were not refused. If the store fails, it leaves the rest."""
        results = []
        for number, identity in enumerate(chosen):
            try:
                results.append(call(identity))
            except ValueError as error:
                self.message_user(
                    request, f"Nothing was done to {_label(identity)}: {error}.", messages.WARNING
                )
            except _STORE_ERRORS as error:
                others = f" and {left} more" if (left := len(chosen) - number - 1) else ""
                trouble = f"Stopped at {_label(identity)}{others}, as {describe_trouble(error)}."
                self.message_user(request, trouble, messages.ERROR)
                break
        return results

    def _act_on(self, request: HttpRequest, operator: Operator, verb: str, identity: Identity) -> str | None:
        outcome = self.act(operator, verb, identity)
        LogEntry.objects.create(
            user_id=request.user.pk or 0,
            content_type=ContentType.objects.get_for_model(self.model),
            object_repr=f"{operator.declared.subscriber} {identity[0]}"[
                :200
            ],  # `erase` cannot reach a key here
            action_flag=CHANGE,
            change_message=f"{self.verbs[verb].done}.",
        )
        return outcome

    def _may(self, request: HttpRequest, action: Action) -> bool:
        return _has_permission(request, f"{action.permission}_{self.opts.model_name}")

    def _render(self, request: HttpRequest, template: str, **context: object) -> HttpResponse:
        context["breadcrumbs_are_a_list"] = django.VERSION >= (6, 1)
        request.current_app = self.admin_site.name
        everything = {**self.admin_site.each_context(request), "opts": self.opts, **context}
        return TemplateResponse(request, f"admin/haspassed/{template}.html", everything)


def when(instant: datetime | str | None) -> str | None:
    """In the admin's zone, which is named, as a key's own may be another."""
    moment = datetime.fromisoformat(instant) if isinstance(instant, str) else instant
    if moment is None:
        return None
    local = moment.astimezone(timezone.get_current_timezone())
    return format_html("<time>{}</time> <time>{}</time>", local.strftime("%F"), local.strftime("%T %Z"))


def folded(text: str | None) -> str | None:
    """The line that names an error, which opens to the whole."""
    last = text and gist(text)[:100]
    return last and format_html("<details><summary>{}</summary><pre>{}</pre></details>", last, text)


def read_place(text: str, *types: type) -> Any:
    """Where a page begins, from its address."""
    with suppress(ValueError, TypeError, RecursionError):
        place = json.loads(text)
        if tuple(map(type, place)) == types and all(
            check_text("a place", each) if isinstance(each, str) else abs(each) <= NEVER for each in place
        ):
            return place
    raise ValueError("this address names no page: go back to the first")


def _has_permission(request: Any, name: str) -> bool:
    return bool(request.user.has_perm(f"haspassed.{name}"))


def _label(identity: Identity) -> str:
    return " ".join(filter(None, identity[:2]))


def _filter(
    name: str, choices: Iterable[str], chosen: str | None, kept: dict[str, str], *, can_be_all: bool = True
) -> tuple[str, list[tuple[str, str, bool]]]:
    """Each choice's text, its query string, and whether it is the one chosen."""
    others = {each: value for each, value in kept.items() if each != name}
    links = [(each, urlencode(others | {name: each}), each == chosen) for each in choices]
    return name, [("All", urlencode(others), chosen is None)] * can_be_all + links
