"""`make run`: a RabbitMQ, the clock, and the ticks as they arrive from the exchange."""

import os
import sys
import time
from contextlib import ExitStack

from haspassed.rabbitmq.connection import Broker
from haspassed.testing import NoBroker, rabbitmq_broker
from haspassed.testing.broker import VARIABLE
from haspassed.testing.exchange import own_exchange
from scripts.children import child, exit_on_signals
from scripts.servers import install

HASPASSED = [sys.executable, "-m", "haspassed"]


def find_exchange(stack: ExitStack) -> tuple[str, str]:
    if given := os.environ.get("HASPASSED_BROKER") or os.environ.get(VARIABLE):
        # A clock that others rely on may run there, and this one must not join its lease.
        return given, stack.enter_context(own_exchange(given)).exchange
    print("Starting a RabbitMQ, which takes some seconds.", flush=True)
    try:
        return stack.enter_context(rabbitmq_broker()), "haspassed"
    except NoBroker:
        if not install("rabbitmq"):
            raise
        return stack.enter_context(rabbitmq_broker()), "haspassed"


def main() -> int:
    exit_on_signals(0)
    environment = {"HASPASSED_UNITS": "second,minute,hour,day", **os.environ}
    with ExitStack() as stack:
        try:
            url, exchange = find_exchange(stack)
        except NoBroker as error:
            print(f"{error}.\nFalling back to `haspassed run --print`, which needs none.", flush=True)
            commands = [["run", "--print"]]
        else:
            print(f"Ticks from exchange {exchange!r} on {Broker(url, exchange)}; Ctrl-C stops.", flush=True)
            environment |= {"HASPASSED_BROKER": url, "HASPASSED_EXCHANGE": exchange}
            commands = [["tail"], ["run"]]
        running = [stack.enter_context(child([*HASPASSED, *each], environment)) for each in commands]
        while not (ended := [process for process in running if process.poll() is not None]):
            time.sleep(0.2)
        return ended[0].returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ValueError, OSError) as error:
        sys.exit(f"make run: {error}")
