"""Open the dashboard on an example with a fake year behind it.

python -m scripts.dashboard [HOST:PORT]      serve it
python -m scripts.dashboard --picture        remake docs/dashboard.png, with Chromium
"""

import asyncio
import logging
import shutil
import sys
import webbrowser
from contextlib import asynccontextmanager
from pathlib import Path

from examples.subscriptions import accounts, billing
from haspassed.cli.options import Address
from haspassed.clock.http import listen
from haspassed.dashboard.server import Dashboard
from haspassed.dashboard.sources import Source
from haspassed.signals import run_until_signal
from haspassed.testing import FakeClock

PICTURE = Path(__file__).parent.parent / "docs/dashboard.png"


@asynccontextmanager
async def a_year_later(host, port):
    """Gives the page's URL. The stores are the fake clock's, in memory."""
    async with FakeClock(billing, accounts, start="2027-03-25T15:00:00Z") as clock:
        await clock.advance_to("2028-03-23T14:20:00Z")
        sources = [Source(f"subscriptions:{each.name}", each) for each in (billing, accounts)]
        async with listen(Dashboard(sources, hosts=[host]).app(), host, port) as found:
            yield f"http://{host}:{found}/?span=month"


async def serve(address):
    async with a_year_later(*Address().convert(address, None, None)) as url:
        print(f"The dashboard is at {url}\nCtrl-C stops it.", flush=True)
        await asyncio.to_thread(webbrowser.open, url)
        await asyncio.Event().wait()


async def take_picture():
    from playwright.async_api import async_playwright

    async with a_year_later("127.0.0.1", 0) as url, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5)
        await page.goto(url)
        last = await page.locator("#timeline").bounding_box()
        area = {"x": 0, "y": 0, "width": 1280, "height": last["y"] + last["height"] + 15}
        await page.screenshot(path=PICTURE, clip=area, full_page=True)
        await browser.close()


if __name__ == "__main__":
    logging.getLogger("haspassed").setLevel(logging.CRITICAL)  # the example's cards are meant to be declined
    argument = sys.argv[1] if sys.argv[1:] else "127.0.0.1:8080"
    run_until_signal(take_picture() if argument == "--picture" else serve(argument))
