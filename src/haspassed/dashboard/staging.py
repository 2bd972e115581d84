"""The staging clock, as the page shows it and gives it orders."""

import asyncio
from collections.abc import Mapping

from haspassed.masking import printable
from haspassed.rabbitmq.connection import Broker
from haspassed.recurrence import parse_duration, parse_instant, to_seconds
from haspassed.signals import stop_task
from haspassed.staging import control
from haspassed.staging.messages import Order
from haspassed.staging.speeds import parse_speed
from haspassed.testing import HandlerFailed

PATIENCE = 2  # seconds
MOST_ORDERS = 10


class Staging:
    """`seen` outlasts a broker that is down, so that the page stays marked as staging."""

    def __init__(self, broker: Broker) -> None:
        self.exchange = broker.exchange
        self.seen: control.Simulation | None = None
        self.trouble: str | None = None  # with the broker
        self.refusal: str | None = None  # why the latest order was not carried out
        self.orders: set[asyncio.Task[None]] = set()  # a jump lasts as long as its task
        self.taken = 0  # how many orders. A form carries this, so that sending it twice moves time once.
        self._broker = broker
        self._looking: asyncio.Task[None] | None = None

    async def look(self) -> None:
        """Pages that ask at once share one connection."""
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        if not (await asyncio.wait([self._looking], timeout=PATIENCE))[0]:
            self.trouble = f"{self._broker} did not answer in {PATIENCE} s"

    async def take(self, form: Mapping[str, str], zone: str) -> None:
        """Carry out what a button says, or raise ValueError. A long jump goes on after this returns."""
        if "stop" in form:
            await self._stop_orders()
            return
        order = _read_order(form, zone)
        if form.get("taken", str(self.taken)) != str(self.taken):
            raise ValueError("another order was given since this page was shown, so this one was left out")
        self.taken += 1
        await self.look()
        if self.trouble or self.seen is None:
            raise ValueError(self.trouble or f"exchange {self.exchange!r} has no staging clock")
        if len(self.orders) >= MOST_ORDERS:
            raise ValueError(f"{MOST_ORDERS} jumps are waiting: let them end, or stop them")
        self.refusal = None
        self.orders.add(task := asyncio.create_task(self._ask(order)))
        task.add_done_callback(self.orders.discard)
        await asyncio.wait([task], timeout=0.5)

    async def close(self) -> None:
        await self._stop_orders()
        if self._looking:
            await stop_task(self._looking)

    async def _look(self) -> None:
        try:
            self.seen, self.trouble = await control.read(self._broker), None
        except (OSError, ValueError) as error:
            self.trouble = printable(str(error))

    async def _ask(self, order: Order) -> None:
        try:
            await control.ask(self._broker, order)
        except (OSError, ValueError, HandlerFailed) as error:
            self.refusal = printable(str(error))

    async def _stop_orders(self) -> None:
        await asyncio.gather(*map(stop_task, self.orders))


def _read_order(form: Mapping[str, str], zone: str) -> Order:
    if "by" in form:
        return Order(by=int(parse_duration(form["by"]).total_seconds()))
    if "to" in form:
        return Order(to=to_seconds(parse_instant(form["to"], zone)))
    if "speed" in form:
        return Order(speed=parse_speed(form["speed"]))
    raise ValueError("say what to do: send by, to, speed or stop")
