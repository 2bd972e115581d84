"""A RabbitMQ for tests: one that is given, one in Docker, or a private node."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from haspassed.testing.node import PrivateNode, find_server, free_port, wait_for_amqp

IMAGE = "rabbitmq:4.2"
VARIABLE = "HASPASSED_TEST_BROKER"


class NoBroker(RuntimeError):
    """There is no way to get a RabbitMQ on this machine."""


@contextmanager
def rabbitmq_broker(url: str | None = None) -> Iterator[str]:
    """Give the URL of a RabbitMQ, and afterwards remove whatever was started for it.

    It is the first of these that there is: `url`; the variable HASPASSED_TEST_BROKER; a container,
    when Docker runs and the `docker` extra is installed; a private node of a local `rabbitmq-server`.
    With none of them it raises NoBroker.
    """
    with ExitStack() as stack:
        if found := url or os.environ.get(VARIABLE) or _start_container(stack):
            yield found
        elif server := find_server():
            yield stack.enter_context(PrivateNode(server)).url
        else:
            raise NoBroker(
                f"no RabbitMQ can be had: set {VARIABLE} to the URL of one, or start Docker and install "
                "haspassed's `docker` extra, or put rabbitmq-server on PATH"
            )


def docker_runs() -> bool:
    try:
        import docker  # type: ignore[import-untyped]
    except ImportError:
        return False
    try:
        return bool(docker.from_env(timeout=5).ping())
    except (docker.errors.DockerException, OSError):
        return False


def _start_container(stack: ExitStack) -> str | None:
    if not docker_runs():
        return None
    from testcontainers.core.container import DockerContainer

    port = free_port()
    container = DockerContainer(IMAGE)
    container.ports[5672] = ("127.0.0.1", port)  # type: ignore[index, assignment, unused-ignore]
    stack.enter_context(container)
    wait_for_amqp(port, lambda: None)
    return f"amqp://guest:guest@127.0.0.1:{port}/"
