import html
import re
from copy import deepcopy

import django
import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.utils.module_loading import import_string
from lending.timers import fine, lapse, library

from haspassed import Subscriber
from haspassed.django.models import StoredWork
from haspassed.testing import HandlerFailed

KEYS, HANDLERS, RUNS = (f"/admin/haspassed/{page}/" for page in ("key", "handler", "run"))


@pytest.fixture(autouse=True)
def clock(db, fake_clock):
    return fake_clock(library, start="2027-03-01T10:00:00Z")


@pytest.fixture
def staff(client):
    def log_in(*permissions):
        user = User.objects.create(username=" ".join(permissions), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        client.force_login(user)
        return client

    return log_in


def lines(response):
    return {line.label: line for line in response.context["listing"].lines}


def act(client, page, verb, *chosen, post="yes"):
    data = {"action": verb, "_selected_action": [line.value for line in chosen], "post": post}
    return client.post(page, data, follow=True)


def said(response):
    return " ".join(map(str, response.context["messages"]))


def test_each_page_needs_its_permission(client, staff):
    assert client.get(KEYS).status_code == 302
    staff("view_run")
    assert [client.get(page).status_code for page in (KEYS, HANDLERS, RUNS)] == [403, 403, 200]


@pytest.mark.parametrize(
    ("verb", "permission", "left"),
    [
        ("fire", "fire_key", ("waiting", 6)),
        ("skip", "skip_key", ("waiting", 7)),
        ("pause", "pause_key", ("paused", 6)),
        ("cancel", "cancel_key", None),
    ],
)
def test_each_action_needs_its_permission(staff, verb, permission, left):
    fine.start_sync("k", days=5, repeat=1)
    before, others = fine.get_sync("k"), {"fire_key", "skip_key", "pause_key", "cancel_key"} - {permission}
    client = staff("view_key", *others)
    page = client.get(KEYS)
    assert verb not in page.context["actions"]
    assert act(client, KEYS, verb, lines(page)["fine k"]).status_code == 403
    assert fine.get_sync("k") == before
    client, user = staff("view_key", permission, "view_run"), f"view_key {permission} view_run"
    done = said(act(client, KEYS, verb, lines(page)["fine k"]))
    after = fine.get_sync("k")
    assert (after and (after.state, after.at.day)) == left
    assert LogEntry.objects.get().object_repr == "library fine"
    assert client.get(RUNS).context["listing"].lines[0].cells[5] == f"{done.split()[0].lower()} by {user}"


@pytest.mark.django_db(transaction=True)  # as in production, where these pages are outside ATOMIC_REQUESTS
def test_a_second_click_does_not_skip_the_next_firing(admin_client):
    fine.start_sync("k", days=5, repeat=1)
    line = lines(admin_client.get(KEYS))["fine k"]
    assert "Are you sure" in act(admin_client, KEYS, "skip", line, post="").content.decode()
    assert said(act(admin_client, KEYS, "skip", line, line)) == "Skipped 1 key."
    assert "since it was listed" in said(act(admin_client, KEYS, "skip", line))
    assert fine.remaining_sync("k") == 6


def test_an_old_page_cancels_no_new_key_and_says_what_became_of_the_old(admin_client, clock, monkeypatch):
    monkeypatch.setattr(library._declared, "handlers", library._declared.handlers)  # put back afterwards
    note = library.countdown("note")(repr)
    note.start_many_sync(["again", "fires", "gone"], days=1)
    old = lines(admin_client.get(KEYS))
    note.start_sync("again", days=9)
    note.cancel_sync("gone")
    clock.advance_sync(days=1)
    for verb in "cancel", "pause":
        text = said(act(admin_client, KEYS, verb, *old.values()))
        assert re.findall(r"has ([a-z ]+) since it was listed", text) == [
            "been changed",
            "fired",
            "been removed",
        ]
    assert note.get_sync("again").state == "waiting"


def test_an_action_that_changes_nothing_says_so(admin_client, monkeypatch):
    monkeypatch.setattr(library._declared, "handlers", library._declared.handlers)
    library.schedule("@daily", name="close")(print)
    fine.start_sync("k", days=5)

    def on(page, label, verb):
        return said(act(admin_client, page, verb, lines(admin_client.get(page))[label]))

    assert on(KEYS, "fine k", "resume") == "Nothing was done to fine k: key 'k' of 'fine' is not paused."
    assert on(HANDLERS, "close", "resume") == "Nothing was done to close: it is not paused."
    on(HANDLERS, "close", "trigger")
    assert "1 of its triggers and reruns had not run, and will not" in on(HANDLERS, "close", "pause")
    assert on(HANDLERS, "close", "pause") == "Nothing was done to close: it is paused already."
    old = lines(admin_client.get(HANDLERS))["fine"]
    on(HANDLERS, "fine", "pause")
    assert list(lines(admin_client.get(f"{KEYS}?state=paused"))) == ["fine k"]
    assert "has just been paused" in said(act(admin_client, HANDLERS, "resume", old))
    assert "'fine' is paused" in on(KEYS, "fine k", "resume")
    pauses = admin_client.get(f"{RUNS}?status=paused").context["listing"].lines
    assert [line.cells[1::4] for line in pauses] == [
        ("fine", "paused by admin"),
        ("close", "paused by admin"),
    ]


def test_skipping_failed_work_twice_drops_no_later_tick(admin_client, clock, monkeypatch):
    monkeypatch.setattr(library._declared, "handlers", library._declared.handlers)
    library.schedule("@daily", name="close")(lambda tick: 1 / 0)
    shown = []
    for outcome in "1 of those are skipped", "has changed since it was shown":
        with pytest.raises(HandlerFailed):
            clock.advance_sync(days=1)
        shown.append(lines(admin_client.get(HANDLERS))["close"])
        assert outcome in said(act(admin_client, HANDLERS, "skip", shown[0]))
    assert [each.at.day for each in library.history_sync() if each.status == "skipped"] == [2]


def test_all_of_much_failed_work_is_skipped_with_its_count(admin_client):
    lapse.start_many_sync((f"{number:05}" for number in range(10_500)), days=1)
    StoredWork.objects.update(state="given_up", attempts=1, error="Declined")
    asking = act(admin_client, HANDLERS, "skip", lines(admin_client.get(HANDLERS))["lapse"], post="")
    assert "lapse: 10,500 failed" in asking.content.decode()
    done = said(act(admin_client, HANDLERS, "skip", *asking.context["lines"]))
    assert (done.endswith("10,500 had failed, and 10,500 of those are skipped."), library.pending_sync()) == (
        True,
        [],
    )
    assert [each.by for each in library.history_sync(key="10499")] == ["admin"]


def test_a_search_with_a_filter_finds_keys_far_down(admin_client):
    lapse.start_many_sync((f"k{number:05}" for number in range(20_000)), days=1)
    StoredWork.objects.filter(key__gte="k19850").update(state="paused")
    first = admin_client.get(f"{KEYS}?q=k&state=paused")
    found = [*lines(first), *lines(admin_client.get(f"{KEYS}?{first.context['next_page']}"))]
    assert found == [f"lapse k{number}" for number in range(19_850, 20_000)]


@pytest.mark.skipif(django.VERSION < (6, 0), reason="Django has a Content-Security-Policy from 6.0")
def test_scripts_and_styles_carry_the_nonce(admin_client, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csp.ContentSecurityPolicyMiddleware"]
    settings.SECURE_CSP = {"script-src": [import_string("django.utils.csp.CSP").NONCE]}
    (engine,) = templates = deepcopy(settings.TEMPLATES)
    engine["OPTIONS"]["context_processors"].append("django.template.context_processors.csp")
    settings.TEMPLATES = templates
    page = admin_client.get(KEYS)
    nonce = re.search("'nonce-(.+?)'", page.headers["Content-Security-Policy"])[1]
    ours = re.findall(
        r"<[^>]*(?:actions\.js|jsi18n|haspassed/admin\.css|changelists\.css)[^>]*>", page.content.decode()
    )
    assert [f'nonce="{nonce}"' in tag for tag in ours] == [True] * 4


def test_a_second_click_does_not_trigger_again(admin_client, monkeypatch):
    monkeypatch.setattr(library._declared, "handlers", library._declared.handlers)  # put back afterwards
    library.schedule("@daily", name="close")(print)
    line = lines(admin_client.get(f"{HANDLERS}?kind=ticks"))
    first, second = (said(act(admin_client, HANDLERS, "trigger", *line.values())) for _ in "12")
    assert (first, "has just been triggered" in second) == ("Triggered 1 handler.", True)


def test_pages_search_and_filters(admin_client, django_assert_max_num_queries):
    fine.start_many_sync((f"{number:03}" for number in range(250)), days=1, group="many")
    lapse.start_many_sync(["12", "many more"], days=2)
    lapse.pause_sync("12")

    def every_page(query):
        found = []
        while query:
            with django_assert_max_num_queries(20):
                page = admin_client.get(f"{KEYS}?{query}")
            found += lines(page)
            query = page.context["next_page"]
        return found

    fines = [f"fine {number:03}" for number in range(250)]
    assert every_page("subscriber=library") == [*fines, "lapse 12", "lapse many more"]
    assert every_page("q=+12+") == ["lapse 12", *fines[120:130]]
    assert every_page("q=many") == ["lapse many more", *fines]
    assert every_page("q=12&countdown=fine") == fines[120:130]
    assert every_page("state=paused") == every_page("q=1&state=paused") == ["lapse 12"]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (f"{KEYS}?subscriber=libary", "did you mean 'library'"),
        (f"{KEYS}?countdown=fines", "did you mean 'fine'"),
        (f"{KEYS}?after=[1,2,3]", "names no page"),
        (f"{KEYS}?q=%00", "NUL"),
        (f"{RUNS}?q={'k' * 300}", "300 characters"),
        (f"{RUNS}?after=-1", "names no page"),
    ],
    ids=range(6),
)
def test_a_bad_address_is_explained(admin_client, address, message):
    assert message in html.unescape(admin_client.get(address).content.decode())


def test_a_failing_handler_is_found_and_paused_and_its_work_skipped(admin_client, clock):
    lapse.start_many_sync(map(str, range(1001)), days=9)
    fine.start_sync("<b>", days=1)
    with pytest.raises(HandlerFailed):
        clock.advance_sync(days=1)
    assert "over 1,000" in lines(admin_client.get(f"{HANDLERS}?q=LAP"))["lapse"].cells[4]
    (line,) = lines(admin_client.get(f"{HANDLERS}?state=failing")).values()
    for page in KEYS, HANDLERS, f"{RUNS}?status=failed&handler=fine":
        text = admin_client.get(page).content.decode()
        assert re.search("<summary>ValueError.*&lt;b&gt;", text)
        assert "<b>" not in text
    assert "needs the key" in said(act(admin_client, HANDLERS, "trigger", line))
    retries = [said(act(admin_client, HANDLERS, "retry", line)) for _ in "12"]
    assert ["1 of those are retried" in each for each in retries] == [True, False]
    act(admin_client, HANDLERS, "pause", line)
    assert "is paused, and retries nothing" in said(act(admin_client, HANDLERS, "retry", line))
    assert list(lines(admin_client.get(f"{HANDLERS}?state=paused"))) == ["fine"]
    act(admin_client, HANDLERS, "skip", line)
    assert fine.get_sync("<b>") is None


def test_a_store_that_is_down_is_a_message(admin_client, monkeypatch, tmp_path):
    down = Subscriber("down", zone="UTC", store=f"sqlite:///{tmp_path}/missing/store.db")
    monkeypatch.setattr("haspassed.django.admin.page.find_subscribers", lambda: {"down": down})
    assert all("the store failed" in said(admin_client.get(page)) for page in (KEYS, HANDLERS, RUNS))
