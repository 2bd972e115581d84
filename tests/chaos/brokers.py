"""One RabbitMQ node, or a cluster of them, and what an operator can do to one."""

import os
import secrets
import signal
import time
from contextlib import ExitStack, contextmanager, suppress

from haspassed.testing.node import PrivateNode

NET_TICKTIME = 12  # about when a node gives up on a silent one; RabbitMQ's own 60 s would make a run long


@contextmanager
def start_nodes(server, count):
    with ExitStack() as stack:
        nodes, cookie = [], secrets.token_hex()
        for _ in range(count):
            node = PrivateNode(server, config=f"net_ticktime = {NET_TICKTIME}")
            (node.folder / ".erlang.cookie").write_text(cookie)
            (node.folder / ".erlang.cookie").chmod(0o400)
            nodes.append(stack.enter_context(node))
        yield nodes


def shut_down(node):
    """As a service manager does it: SIGTERM, and SIGKILL if that takes too long."""
    pid, deadline = int((node.folder / "pid").read_text()), time.monotonic() + 30
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.1)
            os.kill(pid, 0)
    node.kill()


def read_log(node):
    return "".join(path.read_text(errors="replace") for path in (node.folder / "log").glob("*.log"))


def node_that_leads(nodes, queue):
    """The node with a quorum queue's Raft leader; the first, while there is none."""
    found = f'rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{queue}">>))'
    leader = nodes[0].control("eval", f"case {found} of {{ok, Q}} -> amqqueue:get_pid(Q); _ -> none end.")
    return next((node for node in nodes if node.name in leader), nodes[0])
