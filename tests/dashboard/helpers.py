import html
import re
from contextlib import asynccontextmanager

import aiohttp

from haspassed import DayHasPassed, Retry, Subscriber
from haspassed.clock.http import listen
from haspassed.dashboard.server import Dashboard
from haspassed.dashboard.sources import Source
from haspassed.testing import FakeClock

START = "2027-03-25T15:00:00Z"
MARKUP = "<img src=x onerror=\"document.title='run'\">{{ 7*7 }}"


def make_shop(**options):
    shop = Subscriber("shop", zone="Europe/London", **options)
    shop.on(DayHasPassed, name="night")(lambda tick: None)

    @shop.countdown("charge", retry=Retry(after=["1h"], on=KeyError))
    async def charge(due):
        if due.key == MARKUP:
            raise KeyError(f"<b>declined</b> {due.key}")

    shop.charge = charge
    return shop


@asynccontextmanager
async def busy_shop(store=None):
    """Two days on, at Sat 27 Mar 15:00: one key has fired and repeats, one is given up, and three wait."""
    shop = make_shop()
    async with FakeClock(shop, start=START, store=store) as shop.clock:
        await shop.charge.start("ann", days=1, repeat=7, group="gold", payload={"card": "4242"})
        await shop.charge.start(MARKUP, days=2, group=MARKUP, payload="<i>4343</i>")
        await shop.charge.start_many(["bob", "cy", "di"], days=4, group="silver")
        await shop.clock.advance(days=2)
        yield shop


class Site:
    def __init__(self, url, session):
        self.url, self.session = url, session

    async def html(self, status=200, **query):
        async with self.session.get(self.url, params=query) as response:
            assert response.status == status
            return await response.text()

    async def text(self, status=200, **query):
        return text_of(await self.html(status, **query))

    async def post(self, headers=None, query="", **form):
        headers = {"Origin": self.url.rstrip("/")} if headers is None else headers
        async with self.session.post(self.url + query, data=form, headers=headers) as response:
            return response.status, text_of(await response.text())


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@asynccontextmanager
async def serving(*subscribers, **options):
    app = Dashboard([Source(f"app:{each.name}", each) for each in subscribers], **options).app()
    async with listen(app, "127.0.0.1", 0) as port, aiohttp.ClientSession() as session:
        yield Site(f"http://127.0.0.1:{port}/", session)
