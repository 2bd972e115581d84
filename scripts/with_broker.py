"""Run a command with HASPASSED_TEST_BROKER set, so that pytest's workers do not boot a RabbitMQ each."""

import os
import sys
from contextlib import ExitStack, suppress

from haspassed.testing import NoBroker, rabbitmq_broker
from haspassed.testing.broker import VARIABLE
from scripts.children import child, exit_on_signals


def main() -> int:
    exit_on_signals(130)
    environment = dict(os.environ)
    with ExitStack() as stack:
        with suppress(NoBroker):  # the tests say so themselves
            environment[VARIABLE] = stack.enter_context(rabbitmq_broker())
        return stack.enter_context(child(sys.argv[1:], environment)).wait()


if __name__ == "__main__":
    sys.exit(main())
