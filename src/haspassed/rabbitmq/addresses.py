"""Choosing among the addresses of a broker's name, which may be the nodes of a cluster."""

import asyncio
import socket
from collections.abc import Hashable
from ssl import SSLContext

from aiohappyeyeballs import start_connection
from yarl import URL

# How long one address has before the next is tried beside it.
NEXT_ADDRESS_AFTER = 0.25


class Addresses:
    """The first that answers is used. One that answered and was no use goes to the back."""

    def __init__(self) -> None:
        self._latest: Hashable = None
        self._no_use: list[Hashable] = []

    async def open(
        self, url: URL, tls: SSLContext | None
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        self._latest = None
        found = await asyncio.get_running_loop().getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
        rank = {address: place for place, address in enumerate(self._no_use, 1)}
        found.sort(key=lambda each: rank.get(each[4], 0))
        # asyncio has this too, and uvloop, on which a web server may run a subscriber, has not.
        opened = await start_connection(found, happy_eyeballs_delay=NEXT_ADDRESS_AFTER, interleave=0)
        self._latest = opened.getpeername()
        return await asyncio.open_connection(sock=opened, ssl=tls, server_hostname=url.host if tls else None)

    def demote_latest(self) -> None:
        if self._latest:
            self._no_use = [*(each for each in self._no_use if each != self._latest), self._latest]
