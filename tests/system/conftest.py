import shutil
import subprocess

import pytest

from haspassed.testing.exchange import own_exchange
from haspassed.testing.node import PrivateNode, find_server, free_port
from tests.support.listener import Listener
from tests.support.needs import need
from tests.support.processes import HASPASSED


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with a private CA, and the certificate that it gave 127.0.0.1."""
    folder, openssl = tmp_path_factory.mktemp("certificates"), need(shutil.which("openssl"), "openssl")
    for name, details in {
        "ca": "-addext keyUsage=critical,keyCertSign",
        "server": "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 "
        "-addext basicConstraints=CA:FALSE",
    }.items():
        request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run(
            [openssl, *f"{request} {details}".split()], cwd=folder, check=True, capture_output=True
        )
    return folder


@pytest.fixture(scope="session")
def private_node(certificates):
    """A broker that a test may kill or reconfigure, if it leaves it running. It speaks TLS on `tls_port`."""
    port = free_port()
    config = (
        f"listeners.ssl.1 = 127.0.0.1:{port}\n"
        f"ssl_options.certfile = {certificates}/server.pem\n"
        f"ssl_options.keyfile = {certificates}/server.key\n"
        "ssl_options.verify = verify_none\n"
    )
    with PrivateNode(need(find_server(), "rabbitmq-server"), config=config) as node:
        node.tls_port = port
        yield node


@pytest.fixture
def own(request):
    """The test's exchange: on the private node if the test asks for that, or else on the shared broker."""
    if "private_node" in request.fixturenames:
        with own_exchange(request.getfixturevalue("private_node").url) as exchange:
            yield exchange
    else:
        yield request.getfixturevalue("haspassed_exchange")


@pytest.fixture
async def listener(own):
    async with Listener(own.url, own.exchange) as listening:
        yield listening


@pytest.fixture
def start_clock(own, spawn):
    """Start `haspassed run`, ticking each second. It serves HTTP on `.port`."""

    def start(*arguments, url=own.url, env=None):
        port = free_port()
        settings = "--broker", url, "--exchange", own.exchange, "--units", "second", "--http", port
        process = spawn(*HASPASSED, "run", *settings, *arguments, env=env)
        process.port = port
        return process

    return start
