"""A RabbitMQ for tests: one that is given, one in Docker, or a private node."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from haspassed.testing.node import PrivateNode, find_server, free_port, wait_for_amqp

IMAGE = "rabbitmq:4.2"
VARIABLE = "HASPASSED_TEST_BROKER"


class NoBroker(RuntimeError):
    """There is no way to get a RabbitMQ on this machine."""


@contextmanager
def rabbitmq_broker(url: str | None = None) -> Iterator[str]:
    """Give the URL of a RabbitMQ, and afterwards remove whatever was started for it.

    It is the first of these that there is: `url`; the variable HASPASSED_TEST_BROKER; a container,
    when Docker runs on this machine and the `docker` extra is installed; a private node of a local
    `rabbitmq-server`. With none of them it raises NoBroker.
    """
    with ExitStack() as stack:
        if found := url or os.environ.get(VARIABLE, "").strip() or _start_container(stack):
            yield found
        elif server := find_server():
            yield stack.enter_context(PrivateNode(server)).url
        else:
            raise NoBroker(
                f"no RabbitMQ can be had: set {VARIABLE} to the URL of one, or start Docker and install "
                "haspassed's `docker` extra, or put rabbitmq-server on PATH"
            )


def _docker_runs_here() -> bool:
    """Whether a port that Docker publishes on its loopback is on ours."""
    try:
        from docker.errors import DockerException  # type: ignore[import-untyped]
        from testcontainers.core.docker_client import DockerClient
    except ImportError:
        return False
    try:
        engine = DockerClient(timeout=5)  # finds the engine as the container will: by context too
        with closing(engine.client):
            local = engine.host() in ("localhost", "127.0.0.1")
            return local and engine.get_connection_mode().name == "docker_host" and bool(engine.client.ping())
    except (DockerException, OSError):
        return False


def _start_container(stack: ExitStack) -> str | None:
    if not _docker_runs_here():
        return None
    from testcontainers.core.container import DockerContainer

    port = free_port()
    container = DockerContainer(IMAGE)
    # with_bind_ports() would publish it on every interface.
    container.ports["5672/tcp"] = ("127.0.0.1", port)  # type: ignore[assignment]
    running = stack.enter_context(container).get_wrapped_container()

    def check() -> None:
        running.reload()
        if running.status == "exited":
            raise RuntimeError(f"RabbitMQ did not start:\n{running.logs().decode(errors='replace')[-2000:]}")

    wait_for_amqp(port, check)
    return f"amqp://guest:guest@127.0.0.1:{port}/"  # the image lets guest in from beyond its own loopback
