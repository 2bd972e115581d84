"""A cluster whose nodes reach each other only through proxies.

A node asks its own epmd where another listens. Here each has an epmd of its own, in which the others are
registered at the port of a proxy.
"""

import asyncio
import struct
from contextlib import ExitStack, contextmanager
from itertools import permutations

from tests.chaos.proxy import Proxy

PORT_PLEASE, ALIVE = b"z", b"x"


class Links:
    def __init__(self):
        self._proxies = {}

    async def join(self, nodes, stack):
        for near, far in permutations(nodes, 2):
            reader, writer = await _ask(far, PORT_PLEASE + far.name.partition("@")[0].encode())
            _, _, port = struct.unpack("!BBH", await reader.readexactly(4))
            rest = await reader.read()
            writer.close()
            proxy = self._proxies[near, far] = await stack.enter_async_context(Proxy([port]))
            reader, writer = await _ask(near, ALIVE + struct.pack("!H", proxy.port) + rest)
            await reader.readexactly(2)
            stack.callback(writer.close)  # an entry lasts as long as its connection
        for node in nodes[1:]:
            for command in ["stop_app"], ["join_cluster", nodes[0].name], ["start_app"]:
                await asyncio.to_thread(node.control, *command)

    @contextmanager
    def partition(self, node, others, *, noticed):
        """Nothing passes between a node and others. If it is `noticed`, their connections break at once."""
        with ExitStack() as stack:
            for pair, proxy in self._proxies.items():
                if node in pair and set(pair) & set(others):
                    stack.enter_context(proxy.black_hole())
                    if noticed:
                        proxy.cut()
            yield


async def _ask(node, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", node.epmd_port)
    writer.write(struct.pack("!H", len(request)) + request)
    return reader, writer
