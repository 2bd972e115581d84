"""A PgBouncer in transaction mode, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import make_url

from haspassed.testing.node import free_port

CONFIG = """
[databases]
* = host=127.0.0.1 port={server} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {size}
max_client_conn = 500
server_login_retry = 1
log_connections = 0
log_disconnections = 0
"""


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def through(url, port):
    """A database's URL, by way of another port."""
    return make_url(url).set(port=port).render_as_string(hide_password=False)


@contextmanager
def pgbouncer(program, url, *, size=20, port=None, log=None):
    """The URL that reaches a database through a pool of `size` connections."""
    port, user = port or free_port(), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="haspassed-pgbouncer-") as folder:
        config = Path(folder, "pgbouncer.ini")
        config.write_text(CONFIG.format(server=make_url(url).port, port=port, size=size))
        if user:
            shutil.chown(folder, user)
        with subprocess.Popen([program, config], user=user, cwd=folder, stderr=log) as process:
            try:
                while not _is_listening(port):
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.01)
                yield through(url, port)
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
