"""One client's network: a loopback proxy that can be cut or black-holed, and moves to a live server."""

import asyncio
from contextlib import contextmanager, suppress


class Proxy:
    def __init__(self, ports, host="127.0.0.1"):
        self.upstream = None  # the port that the latest connection went to
        self._ports = ports
        self._host = host
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._writers = set()
        self._watches = []
        self._stranded = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    @contextmanager
    def black_hole(self):
        """Nothing passes, not even a close. What was held back arrives afterwards, as TCP would resend it."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    @contextmanager
    def black_hole_after(self, marker):
        """The client's next bytes with this marker are the last that pass, so no answer to them does."""
        watch = marker, self._flowing.clear
        self._watches.append(watch)
        try:
            yield
        finally:
            self._watches.remove(watch)
            self._flowing.set()

    @contextmanager
    def stranded(self):
        """The connections that are open now pass nothing more, and are cut only at the end. New ones work."""
        self._stranded = set(self._writers)
        try:
            yield
        finally:
            for writer in self._stranded:
                writer.transport.abort()

    async def has_sent(self, marker, seconds=2):
        """Return just as the client has sent some bytes, and before any answer; or else after a while."""
        seen = asyncio.Event()
        watch = marker, seen.set
        self._watches.append(watch)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(seen.wait(), seconds)
        finally:
            self._watches.remove(watch)

    async def _serve(self, reader, writer):
        writers = {writer}
        try:
            await self._flowing.wait()
            far_reader, far_writer = await self._connect()
            writers.add(far_writer)
            self._writers |= writers
            await asyncio.gather(
                self._pump(reader, far_writer, self._watches), self._pump(far_reader, writer, [])
            )
        except (OSError, asyncio.CancelledError):  # Python 3.11 logs a cancelled server task as an error
            pass
        finally:
            self._writers -= writers
            for each in writers - self._stranded:
                each.close()

    async def _connect(self):
        for port in self._ports:
            with suppress(OSError):
                streams = await asyncio.open_connection(self._host, port)
                self.upstream = port
                return streams
        raise ConnectionRefusedError

    async def _pump(self, reader, writer, watches):
        with suppress(OSError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                if writer in self._stranded:
                    continue
                writer.write(data)
                for marker, react in watches:
                    if marker in data:
                        react()
                await writer.drain()
        await self._flowing.wait()
        if writer not in self._stranded:
            writer.close()
