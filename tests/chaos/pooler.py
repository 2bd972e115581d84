"""A PgBouncer of one's own, in transaction mode, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from haspassed.testing.node import free_port


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}:/usr/sbin")


class Pooler:
    def __init__(self, program, database_port):
        self.port = free_port()
        self._folder = folder = Path(tempfile.mkdtemp(prefix="haspassed-pgbouncer-"))
        self._command = [program, "--quiet", folder / "pgbouncer.ini"]
        folder.chmod(0o755)
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={database_port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 40\nmax_client_conn = 500\n"
            "server_login_retry = 1\n"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._process = subprocess.Popen(self._command, user=user)
        for _ in range(300):
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.1)
        raise TimeoutError("PgBouncer did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()
