"""The admin in Chromium, on a server that loads the project and then forks."""

import asyncio
import shutil
import sys

import httpx
from playwright.async_api import async_playwright, expect

from haspassed.testing.node import free_port
from tests.support.needs import need
from tests.support.processes import HASPASSED, until

ROWS = """
from django.contrib.auth.models import Permission, User
from lending.timers import overdue
User.objects.create_superuser("head", password="head")
clerk = User.objects.create_user("clerk", password="clerk", is_staff=True)
clerk.user_permissions.set(Permission.objects.filter(codename__in=["view_key", "pause_key"]))
overdue.start_many_sync((f"loan {number:03}" for number in range(150)), days=21, group="branch")
from slow.timers import slow
slow.start_sync("long", days=30)
from lending.models import Book
Book.objects.create(title="Middlemarch")
overdue.start_sync("<i>odd</i>", days=1, payload={"note": "<script>"})
"""


async def test_the_admin_under_gunicorn_preload(library_on, postgresql_url, spawn, haspassed_exchange):
    chromium = need(shutil.which("chromium"), "Chromium")
    library, port = library_on(postgresql_url), free_port()
    library.script(ROWS)
    options = "--preload", "--workers", 2, "--bind", f"127.0.0.1:{port}", "preloaded"
    server = spawn(
        sys.executable, "-m", "gunicorn", *options, env=library.env | {"POOL": "yes", "MORE_APPS": "slow"}
    )
    broker = {"HASPASSED_BROKER": haspassed_exchange.url, "HASPASSED_EXCHANGE": haspassed_exchange.exchange}
    spawn(*HASPASSED, "run", "--units", "second,minute", "--http", "0", env=broker)
    spawn(*library.manage_py, "haspassed", "subscribe", env=library.env | broker | {"MORE_APPS": "slow"})
    try:
        await until(lambda: server.log.count("Booting worker") == 2, 60)
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False
        ) as client:
            answers = await asyncio.gather(*(client.get(f"/{key}") for key in [1, 2, 3, 4] * 10))
        assert [answer.text for answer in answers] == [str({key}) for key in [1, 2, 3, 4] * 10]
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=chromium)
            page, errors = await browser.new_page(base_url=f"http://127.0.0.1:{port}"), []
            page.on("pageerror", lambda error: errors.append(error))
            page.on(
                "response", lambda got: got.status < 400 or "favicon" in got.url or errors.append(got.url)
            )
            await page.set_viewport_size({"width": 1280, "height": 800})
            await browse(page)
            await lend(page)
            await browser.close()
        assert errors == []
    finally:
        server.terminate()  # a kill would leave its workers


async def browse(page):
    rows, message = page.locator("#result_list tbody tr"), page.locator(".messagelist")

    async def log_in(name):
        await page.context.clear_cookies()
        await page.goto("/admin/")
        await page.get_by_label("Username").fill(name)
        await page.get_by_label("Password").first.fill(name)
        await page.get_by_role("button", name="Log in").click()
        await follow("Keys")

    async def follow(text):
        await page.get_by_role("link", name=text, exact=True).first.click()
        await page.wait_for_load_state()

    async def act(label, row=None):
        await (page.get_by_label(f"Select {row}") if row else page.locator("#action-toggle")).check()
        await page.get_by_label("Action:").select_option(label=label)
        await page.get_by_role("button", name="Go").click()

    await log_in("clerk")
    await expect(page.locator("select[name=action] option")).to_have_text(["---------", "Pause", "Resume"])
    await expect(rows).to_have_count(100)
    await expect(rows.first).to_contain_text("<i>odd</i>")
    await follow("Next page")
    await expect(rows).to_have_count(56)
    await page.locator("#searchbar").fill("loan 12")
    await page.keyboard.press("Enter")
    await expect(rows).to_have_count(10)
    await page.wait_for_load_state()
    await act("Pause")
    await expect(message).to_have_text("Paused 10 keys.")

    await log_in("head")
    await follow("paused")
    await expect(rows).to_have_count(10)
    await act("Cancel", "overdue loan 120")
    await page.get_by_role("button", name="Yes, I").click()
    await expect(rows).to_have_count(9)
    await follow("Keys")
    await act("Fire now", "overdue <i>odd</i>")  # which is no loan's number, and so fails
    await expect(message).to_have_text("Fired 1 key.")
    await follow("<i>odd</i>")
    await follow("failed")

    async def has_run():
        await page.reload()
        return await rows.count()

    await until(has_run)
    await rows.first.locator("summary").click()
    await expect(rows.first.locator("pre")).to_contain_text("lending/timers.py")
    await follow("Keys")
    await expect(rows.first.locator("summary")).to_be_in_viewport(ratio=1)
    assert await page.locator(".results").evaluate("(table) => table.scrollWidth <= table.clientWidth")

    await follow("slow")
    await act("Fire now", "slow long")

    async def is_running():
        await page.reload()
        return "running" in await rows.first.inner_text()

    await until(is_running)
    await act("Pause", "slow long")  # which waits for the handler's transaction
    await expect(message).to_contain_text("key 'long' of 'slow' has fired")
    await follow("Handlers")
    await act("Pause", "overdue")
    await expect(rows.filter(has_text="overdue")).to_contain_text("paused")


async def lend(page):
    """The example's own page."""

    async def press(member, button, outcome):
        await page.context.clear_cookies()
        await page.goto("/")
        await page.get_by_label("Username").fill(member)
        await page.get_by_label("Password").fill(member)
        await page.get_by_role("button", name="Log in").click()
        await page.get_by_role("button", name=button).click()
        await expect(page.get_by_role("listitem")).to_contain_text(outcome)

    await press("head", "Borrow", "Yours for 21 more days")
    await press("clerk", "Reserve", "Reserved by you")
    await press("head", "Return", "Kept for another member")
    await press("clerk", "Borrow", "Yours for 21 more days")
