"""The dashboard over HTTP. It has no login, so it answers only to its own names and its own forms."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from haspassed.dashboard.choices import Choices, read_choices
from haspassed.dashboard.page import read_page
from haspassed.dashboard.rendering import STATIC, render
from haspassed.dashboard.sources import Source
from haspassed.dashboard.staging import Staging
from haspassed.dashboard.window import ZOOMS

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_LONGEST_FORM = 4096


class Dashboard:
    """`hosts` are the names by which it may be reached, beside localhost and addresses."""

    def __init__(
        self,
        sources: Sequence[Source],
        staging: Staging | None = None,
        *,
        hosts: Collection[str] = (),
        show_payloads: bool = False,
    ) -> None:
        self._sources = sources
        self._staging = staging
        self._hosts = {"localhost", *(name.lower() for name in hosts)}
        self._show_payloads = show_payloads

    def app(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=_LONGEST_FORM)
        app.add_routes([web.get("/", self._show), web.get("/healthz", _healthz)])
        app.add_routes([web.get("/static/{name}", _static)])
        if self._staging:
            app.add_routes([web.post("/", self._order)])
        app.cleanup_ctx.append(self._closing)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point a name of its own at this address, and would then be of the same origin.
        if not self._is_own_host(request) and request.path != "/healthz":
            raise web.HTTPForbidden(
                text="the dashboard is not known by this name: give it --allow-host NAME\n"
            )
        own_origins = [f"{scheme}://{request.host}" for scheme in ("http", "https")]
        if request.method == "POST" and request.headers.get("Origin") not in own_origins:
            raise web.HTTPForbidden(text="time is moved only from the dashboard's own page\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    def _is_own_host(self, request: web.Request) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{request.host}").hostname or ""
            return name in self._hosts or bool(ip_address(name))
        return False

    async def _show(self, request: web.Request) -> web.Response:
        return await self._page(*read_choices(request.query, self._sources[0].zone))

    async def _order(self, request: web.Request) -> web.Response:
        assert self._staging
        choices, mistakes = read_choices(request.query, self._sources[0].zone)
        if not mistakes:  # a date must not be read in another zone than was meant
            try:
                form = {name: str(value) for name, value in (await request.post()).items()}
                await self._staging.take(form, choices.zone)
            except (ValueError, LookupError) as error:
                mistakes.append(str(error))
        if mistakes:
            return await self._page(choices, mistakes)
        return web.Response(status=303, headers={"Location": choices.link(at=None)})

    async def _page(self, choices: Choices, mistakes: list[str]) -> web.Response:
        staging = self._staging
        if staging:
            await staging.look()
        page = await read_page(self._sources, choices, staging.seen.now if staging and staging.seen else None)
        html = render(
            page=page,
            choices=choices,
            mistakes=mistakes,
            staging=staging,
            spans=ZOOMS,
            show_payloads=self._show_payloads,
        )
        return web.Response(text=html, content_type="text/html", status=400 if mistakes else 200)

    async def _closing(self, _: web.Application) -> AsyncIterator[None]:
        yield
        await asyncio.gather(*(each.close() for each in (*self._sources, self._staging) if each))


async def _healthz(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _static(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in STATIC:
        raise web.HTTPNotFound
    return web.Response(body=STATIC[name], content_type=mimetypes.guess_type(name)[0], charset="utf-8")
