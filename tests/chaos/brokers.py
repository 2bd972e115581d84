"""One RabbitMQ node, or a cluster of them, and what an operator can do to one."""

import json
import os
import secrets
import signal
import time
from contextlib import ExitStack, contextmanager, suppress

from haspassed.testing.node import PrivateNode


@contextmanager
def start_nodes(server, count):
    with ExitStack() as stack:
        nodes, cookie = [], secrets.token_hex()
        for _ in range(count):
            node = PrivateNode(server, epmd_port=nodes[0].epmd_port if nodes else None)
            (node.folder / ".erlang.cookie").write_text(cookie)
            (node.folder / ".erlang.cookie").chmod(0o400)
            nodes.append(stack.enter_context(node))
        for node in nodes[1:]:
            node.control("stop_app")
            node.control("join_cluster", nodes[0].name)
            node.control("start_app")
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
    rows = json.loads(nodes[0].control("list_queues", "name", "leader", "--formatter", "json"))
    leaders = [row["leader"] for row in rows if row["name"] == queue]
    return next((node for node in nodes if node.name in leaders), nodes[0])
