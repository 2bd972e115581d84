"""The page in headless Chromium."""

import asyncio
import re
import shutil
from datetime import timedelta

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from haspassed import DayHasPassed, Subscriber
from haspassed.dashboard.staging import Staging
from haspassed.operations import Operator
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import parse_instant, to_seconds
from haspassed.signals import stop_task
from haspassed.staging import control
from haspassed.staging.clock import Settings, StagingClock
from haspassed.testing import FakeClock, HandlerFailed
from tests.dashboard.helpers import MARKUP, START, busy_shop, make_shop, serving
from tests.support.needs import need
from tests.support.processes import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("body *")]
    .filter((each) => each.innerText).map((each) => parseFloat(getComputedStyle(each).fontSize)))"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(
            executable_path=need(shutil.which("chromium"), "Chromium")
        )
        yield chromium
        await chromium.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    page = await browser.new_page()
    page.complaints, page.urls = [], []
    page.on("pageerror", lambda error: page.complaints.append(error))
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("request", lambda request: page.urls.append(request.url))
    yield page
    await page.close()


async def test_a_click_shows_the_run_and_every_view_has_a_url(page):
    async with busy_shop() as shop, serving(shop) as site:
        await page.goto(site.url)
        await page.get_by_role("link", name="Month").click()
        await page.get_by_role("link", name="2 failed: Sat 27 Mar").click()
        await expect(page.locator("#detail pre").first).to_contain_text("<b>declined</b> <img")
        await page.reload()
        await expect(page.locator("[aria-current]")).to_have_text(["Month", "Now", "2"])
        await page.locator("#detail").get_by_role("link", name=MARKUP).first.click()
        await expect(page.locator("#future")).to_contain_text("given up")
        await expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
        assert await page.title() == "SIMULATED · shop · haspassed"
        assert ([url for url in page.urls if not url.startswith(site.url)], page.complaints) == ([], [])


async def test_the_keyboard_opens_a_mark_and_a_refresh_keeps_the_readers_place(page):
    await page.clock.install()
    async with busy_shop() as shop, serving(shop) as site:
        await page.goto(site.url)
        await page.get_by_role("button", name="Set zone").focus()
        for key in "Tab", "Tab", "ArrowRight", "Enter":
            await page.keyboard.press(key)
        await expect(page.locator("#detail .key")).to_have_text(
            ["bob", "silver", "cy", "silver", "di", "silver"]
        )
        await page.keyboard.press("Escape")
        await expect(page.locator("#detail")).to_have_count(0)

        await page.locator("#failures summary").click()
        await page.locator("a.mark.due").last.focus()
        await shop.charge.start("eve", days=2)
        await shop.clock.advance(minutes=1)
        await page.clock.fast_forward(5000)
        await expect(page.locator(":focus")).to_have_accessible_name(
            "4 due: Mon 29 Mar, 00:00 BST to Mon 29 Mar, 06:00 BST"
        )
        await expect(page.locator("#failures pre")).to_be_visible()
        assert page.complaints == []
    await page.clock.fast_forward(5000)
    await expect(page.get_by_role("alert")).to_contain_text("The dashboard is not answering.")
    await expect(page.locator("#live")).to_have_text("Offline")


async def test_cards_with_selected_text_say_that_they_are_held(page):
    await page.clock.install()
    async with busy_shop() as shop, serving(shop) as site:
        await page.goto(site.url)
        await page.locator("#glance").get_by_text("No work is overdue").select_text()
        await shop.clock.advance(minutes=1)
        await page.clock.fast_forward(5000)
        await expect(page.locator("#live")).to_have_text("Held")
        await expect(page.locator("#glance")).to_have_class("glance held")
        await expect(page.get_by_role("status")).to_be_visible()
        await page.locator("footer").click()
        await page.clock.fast_forward(5000)
        await expect(page.locator("#glance")).to_contain_text("15:01:00 GMT")
        await expect(page.locator("#live")).to_have_text("Live")


async def test_a_month_ahead_has_every_firing_and_a_search_the_whole_story(page):
    shop = make_shop()
    stuck = shop.countdown("stuck")(lambda due: 1 / 0)
    mail, renew = shop.countdown("mail")(repr), shop.countdown("renew", batch=50)(repr)
    async with FakeClock(shop, start=START) as clock, serving(shop) as site:
        await renew.start_many(["x", "ann", "y"], days=1)
        await clock.advance(days=13)
        await shop.charge.start(MARKUP, minutes=1)
        await shop.charge.start_many(map(str, range(40)), hours=2, repeat=7 * 24)
        await mail.start("ann", minutes=2, repeat=timedelta(days=30))
        await stuck.start("ann", minutes=1)
        await Operator(shop, "ada").change_key("charge", "0", "pause")
        await Operator(shop, "ada").change_key("charge", "0", "resume")
        with pytest.raises(HandlerFailed):
            await clock.advance(minutes=1)
        await Operator(shop, "ada").change_key("mail", "ann", "fire")
        with pytest.raises(HandlerFailed):
            await clock.advance(minutes=1)
        await page.goto(f"{site.url}?span=month&q=ann")
        marks = page.get_by_role("group", name="charge").locator("a.mark:is(.due, .retry)")
        await expect(marks).to_have_text(["41", "40", "40", "40", "40"])
        await expect(marks.first).to_have_class("mark retry partly")
        await expect(marks.first).to_have_accessible_name(re.compile("^40 due, 1 to be tried again"))
        await expect(page.locator("#past li").last).to_have_text(
            re.compile(r"ran\s+shop / renew\s+in a batch of 3\s+Fri 26 Mar, 00:00 GMT")
        )
        await expect(page.locator("#past")).to_contain_text("by ada")
        await expect(page.locator("#future")).to_contain_text("shop / mail ann waits for stuck ann")
        await expect(page.locator("#upcoming li")).to_have_count(14)
        for width in 1280, 360:
            await page.set_viewport_size({"width": width, "height": 700})
            assert await page.evaluate(SMALLEST_TEXT) >= 11


async def test_it_fits_a_phone_and_follows_the_colour_scheme(page):
    await page.set_viewport_size({"width": 360, "height": 700})
    async with busy_shop() as shop, serving(shop) as site:
        await page.goto(f"{site.url}?q=gold&row=shop/charge&start=2027-03-27&end=2027-03-30")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        await expect(page.locator("body")).to_have_css("background-color", "rgb(245, 245, 241)")
        await page.emulate_media(color_scheme="dark")
        await expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 23)")


async def test_the_buttons_move_a_staging_clock(page, haspassed_exchange, sqlite_url):
    own, free, nights = haspassed_exchange, asyncio.Event(), []
    shop = Subscriber("shop", zone="Europe/London", store=sqlite_url, simulated=True)

    @shop.on(DayHasPassed)
    async def night(tick):
        if len(nights) == 4:
            await free.wait()
        nights.append(tick.date)

    broker, time = Broker(own.url, own.exchange), page.locator("#simulated")
    settings = Settings(start=to_seconds(parse_instant(START)), speed=0, wait_for=["shop"])
    async with shop.lifespan(own.url, exchange=own.exchange), serving(shop, staging=Staging(broker)) as site:
        clock = asyncio.create_task(StagingClock(broker, settings).run())
        try:

            async def has_begun():
                return (seen := await control.read(broker)) and seen.now

            await until(has_begun)
            await page.goto(site.url)
            assert await page.title() == "STAGING · shop · haspassed"
            await page.get_by_role("button", name="+1 hour").dblclick(delay=20)
            await expect(time).to_contain_text("Thu 25 Mar 2027, 16:00:00 GMT")
            status, text = await site.post(by="1h", taken="0")  # the same form, sent again
            assert (status, "16:00:00 GMT" in text, "was left out" in text) == (400, True, True)

            await page.get_by_label("Date and time").fill("2027-04-01T12:00")
            await page.get_by_role("button", name="Jump").click()
            await expect(page.locator("#jumping")).to_contain_text("Jumping to Thu 1 Apr, 12:00 BST (")
            assert float(await page.locator("progress").get_attribute("value")) < 1
            free.set()
            await expect(time).to_contain_text("Thu 1 Apr 2027, 12:00:00 BST")
            await expect(page.locator("progress")).to_have_count(0)
            assert len(nights) == 7

            await page.get_by_label("Speed").select_option("1 hour a minute")
            await page.get_by_role("button", name="Set speed").click()
            await expect(time).to_contain_text("1 hour a minute")
            assert ((await control.read(broker)).speed, page.complaints) == (60, [])
        finally:
            free.set()
            await stop_task(clock)
