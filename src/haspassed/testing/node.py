"""A RabbitMQ node of one's own: on loopback, in a temporary folder, run by any user."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

BOOT_TIMEOUT = 120
# Debian's /usr/sbin/rabbitmq-server is a wrapper that insists on the system's node.
_DEBIAN = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
# Erlang's idle threads spin, which on a busy machine takes the time of the one that has work.
_NO_SPINNING = "+sbwt none +sbwtdcpu none +sbwtdio none"


def find_server() -> Path | None:
    found = shutil.which("rabbitmq-server")
    if _DEBIAN.exists() and found in (None, "/usr/sbin/rabbitmq-server", "/sbin/rabbitmq-server"):
        return _DEBIAN
    return Path(found).absolute() if found else None


def free_port() -> int:
    """Return a loopback port for a server that is about to start.

    The closed connection keeps the system from handing the port to another process in the next minute.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def wait_for_amqp(port: int, check: Callable[[], None]) -> None:
    """Return once a broker answers on a loopback port. `check` may raise to give up sooner."""
    deadline = time.monotonic() + BOOT_TIMEOUT
    while time.monotonic() < deadline:
        check()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=2) as probe:
            probe.sendall(b"AMQP\x00\x00\x09\x01")
            if probe.recv(1):
                return
        time.sleep(0.1)
    raise TimeoutError(f"RabbitMQ did not answer on port {port} within {BOOT_TIMEOUT} s")


class PrivateNode:
    """`config` is added to rabbitmq.conf. Nodes that are to cluster share the first one's `epmd_port`."""

    def __init__(self, server: Path, *, config: str = "", epmd_port: int | None = None) -> None:
        self.port = free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/"
        self.name = f"haspassed{self.port}@localhost"
        self.epmd_port = epmd_port or free_port()
        self.folder = folder = Path(tempfile.mkdtemp(prefix="haspassed-rabbitmq-"))
        self._server = server
        self._owns_epmd = epmd_port is None
        self._epmd: subprocess.Popen[bytes] | None = None
        self._launcher: subprocess.Popen[bytes] | None = None
        (folder / "enabled_plugins").write_text("[].\n")
        (folder / "rabbitmq-env.conf").touch()
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"distribution.listener.interface = 127.0.0.1\n{config}\n"
        )
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RABBITMQ_")},
            "PATH": f"{server.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.epmd_port),
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            "RABBITMQ_PID_FILE": str(folder / "pid"),
            "RABBITMQ_CTL_ERL_ARGS": f"+S 1:1 {_NO_SPINNING} -kernel inet_dist_use_interface {{127,0,0,1}}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"+S 2:2 {_NO_SPINNING} -start_epmd false",
        }

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self._epmd:
            self._epmd.kill()
            self._epmd.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        """Boot, or boot again with the data that a kill left."""
        if self._owns_epmd and self._epmd is None:
            self._epmd = self._spawn("epmd")
        self._launcher = launcher = self._spawn(str(self._server))

        def check() -> None:
            if launcher.poll() is not None:
                raise RuntimeError(f"RabbitMQ did not start:\n{(self.folder / 'output').read_text()[-2000:]}")

        wait_for_amqp(self.port, check)

    def kill(self) -> None:
        """End the node as a power cut would. The launcher is only a shell, so its whole group goes."""
        if self._launcher:
            with suppress(ProcessLookupError):
                os.killpg(self._launcher.pid, signal.SIGKILL)
            self._launcher.wait()
            self._launcher = None

    def control(self, *arguments: str) -> str:
        """Run rabbitmqctl against this node."""
        command = [str(self._server.with_name("rabbitmqctl")), "--quiet", *arguments]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"rabbitmqctl {arguments[0]} failed: {done.stderr or done.stdout}")
        return done.stdout

    def _spawn(self, program: str) -> subprocess.Popen[bytes]:
        with (self.folder / "output").open("ab") as output:
            return subprocess.Popen(
                [program],
                env=self._environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
