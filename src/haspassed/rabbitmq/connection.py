"""Reaching the broker, and staying connected to it."""

import asyncio
import logging
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import aio_pika
from aio_pika.abc import AbstractConnection
from aiormq import exceptions as amqp
from yarl import URL

from haspassed.names import check_name, is_local
from haspassed.rabbitmq.addresses import Addresses
from haspassed.rabbitmq.frames import Transport
from haspassed.signals import is_cancelling

log = logging.getLogger("haspassed.broker")

# The broker hands a frozen consumer's queue on after about three of these.
HEARTBEAT = 5
CONNECT_TIMEOUT = 10
CLOSE_TIMEOUT = 3
LONGEST_BACKOFF = 3.0

# aiormq reports a closed channel or connection as RuntimeError.
LOST = (amqp.AMQPError, OSError, EOFError, RuntimeError)
_NOT_ALLOWED = 530

_Result = TypeVar("_Result")


class BrokerRefused(ValueError):
    """The broker is there and says no. Trying again cannot help until a setting changes."""


class Broker:
    """Where an exchange is. Its text form never holds the password."""

    def __init__(self, url: str, exchange: str, *, heartbeat: int = HEARTBEAT) -> None:
        self._heartbeat = heartbeat
        self._url = _parse_url(url)
        self.exchange = check_name("exchange", exchange)
        self.on_unreadable: Callable[[], None] = lambda: None  # for a metric
        self._unreadable = 0
        self._addresses = Addresses()

    def __str__(self) -> str:
        return str(self._url.with_password(None).with_query(None))

    @asynccontextmanager
    async def connect(self, role: str) -> AsyncIterator[AbstractConnection]:
        """One connection. A robust one would take a lease again with a stale cursor."""
        try:
            with plain_errors():
                connection = await self._open(role)
        except ConnectionError:
            self._addresses.demote_latest()
            raise
        try:
            with plain_errors():
                yield connection
        except amqp.AMQPError as error:
            if is_refusal(error):
                raise BrokerRefused(f"{self} refused: {describe(error)}") from None
            raise
        finally:
            with suppress(*LOST):
                await asyncio.wait([asyncio.ensure_future(connection.close())], timeout=CLOSE_TIMEOUT)

    async def _open(self, role: str) -> AbstractConnection:
        options = {"heartbeat": str(self._heartbeat), "name": f"haspassed {role}"}
        connection = aio_pika.Connection(self._url.with_query(options | dict(self._url.query)))
        connection.kwargs["transport_factory"] = transport = Transport(self._addresses, self._note_unreadable)
        try:
            await connection.connect(timeout=CONNECT_TIMEOUT)
        except (amqp.ProbableAuthenticationError, amqp.AuthenticationError):
            raise BrokerRefused(f"{self} refused the user name or password") from None
        except LOST as error:
            if farewell := transport.farewell:
                # The code is the same for a full broker and for a wrong virtual host.
                if farewell.reply_code != _NOT_ALLOWED or "connection limit" in str(farewell.reply_text):
                    raise ConnectionError(f"{self} takes no connection now: {farewell.reply_text}") from None
                host = self._url.path[1:] or "/"
                raise BrokerRefused(
                    f"{self} refused the virtual host {host!r}: it is missing, or closed to this user"
                ) from None
            if isinstance(cause := error.__cause__ or error, ssl.SSLCertVerificationError):
                raise BrokerRefused(
                    f"the certificate of {self} is not trusted ({cause.verify_message}): "
                    "for a private CA add ?cafile=/path/to/ca.pem to the URL"
                ) from None
            raise ConnectionError(f"cannot reach {self}: {describe(error)}") from None
        return connection

    def _note_unreadable(self, part: str) -> None:
        self.on_unreadable()
        self._unreadable += 1
        if self._unreadable.bit_count() == 1:  # a flood is logged ever more rarely
            log.warning("ignoring a message's unreadable %s; that makes %d", part, self._unreadable)

    async def once(self, role: str, errand: Callable[[AbstractConnection], Awaitable[_Result]]) -> _Result:
        """Run one short errand, or raise ConnectionError."""
        async with self.connect(role) as connection:
            try:
                return await asyncio.wait_for(errand(connection), CONNECT_TIMEOUT)
            except LOST as error:
                if is_refusal(error):
                    raise
                raise ConnectionError(f"no answer from {self}: {describe(error)}") from None

    async def stay_connected(
        self,
        role: str,
        session: Callable[[AbstractConnection], Awaitable[None]],
        on_loss: Callable[[str], None] = lambda reason: None,
    ) -> NoReturn:
        """Run `session` on one connection after another.

        A refusal ends this only while the settings are unproven. Later it is more likely a broker
        in the middle of a restart or of a change of passwords.
        """
        delay, proven, reported = 0.0, False, ""
        while True:
            began, connected = time.monotonic(), False
            try:
                async with self.connect(role) as connection:
                    connected = True
                    if reported:
                        log.info("the %s is connected again", role)
                    await session(connection)
                reason = "the connection ended"
            except BrokerRefused as error:
                if not proven:
                    raise
                reason = str(error)
            except LOST as error:
                reason = f"lost {self}: {describe(error)}" if connected else str(error)
            if is_cancelling():  # whatever error the cancellation was turned into on its way
                raise asyncio.CancelledError
            proven = proven or connected
            if connected or reason != reported:
                log.warning("%s; trying again (%s)", reason, role)
                reported = reason
            on_loss(reason)
            lasted = connected and time.monotonic() - began > LONGEST_BACKOFF
            delay = 0.1 if lasted else min(max(0.1, delay * 2), LONGEST_BACKOFF)
            await asyncio.sleep(delay)


@contextmanager
def plain_errors() -> Iterator[None]:
    """aiormq tells of a missed heartbeat by cancelling whoever waits, and of a cut by a bare Exception."""
    try:
        yield
    except asyncio.CancelledError:
        if is_cancelling():
            raise
        raise ConnectionError("it stopped answering") from None
    except Exception as error:
        if type(error) is not Exception or error.args:
            raise
        raise ConnectionError("the connection was cut") from None


def is_refusal(error: BaseException) -> bool:
    if isinstance(error, amqp.ChannelPreconditionFailed):
        # The broker's consumer_timeout has the same code, and a long alarm runs into that.
        return "delivery acknowledgement" not in str(error)
    return isinstance(error, amqp.ChannelAccessRefused)


def describe(error: BaseException | None) -> str:
    if error is None:
        return "the connection closed"
    return " ".join(str(error).split()) or type(error).__name__


def _parse_url(text: str) -> URL:
    # No message here quotes the text: a URL that does not parse has its password anywhere.
    advice = "write amqp://user:password@host:5672/vhost, with any of / ? # @ in the password percent-encoded"
    if is_local(text):
        raise ValueError(
            "local:// runs a subscriber on its host's time, with no exchange: this needs a RabbitMQ"
        )
    try:
        url = URL(text.strip())
    except (ValueError, IndexError):  # yarl raises the second for some brackets
        raise ValueError(f"the broker URL cannot be read: {advice}") from None
    if url.scheme not in ("amqp", "amqps") or not url.host or "@" in url.raw_path_qs + url.raw_fragment:
        raise ValueError(f"the broker URL cannot be read: {advice}")
    if not re.fullmatch("[0-9]{1,4}", url.query.get("heartbeat", "0")):  # aiormq would turn them off
        raise ValueError(f"heartbeat {url.query['heartbeat']!r} in the broker URL is not a number of seconds")
    _check_tls_files(url)
    return url


def _check_tls_files(url: URL) -> None:
    """Found while connecting, a bad file would pass for a broker that is not up yet."""
    files = {name: url.query[name] for name in ("cafile", "certfile", "keyfile") if name in url.query}
    for option, path in files.items():
        if url.scheme != "amqps":
            raise ValueError(f"the broker URL has a {option} and would not use TLS: begin it with amqps://")
        if not Path(path).is_file():
            raise ValueError(f"{option} {path!r} in the broker URL is not a file")
    if files:
        option, context = "cafile", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if option in files:
                context.load_verify_locations(files[option])
            if (option := "certfile") in files:
                context.load_cert_chain(files[option], files.get("keyfile"), password="")
        except OSError as error:
            needs = "a PEM certificate" + (" with its unencrypted key" if option == "certfile" else "")
            raise ValueError(
                f"{option} {files[option]!r} in the broker URL cannot be read as {needs}: {describe(error)}"
            ) from None
