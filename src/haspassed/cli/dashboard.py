"""haspassed dashboard"""

import asyncio
import logging
import re

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.logs import start_logging
from haspassed.cli.options import TYPED_ONLY, Address, broker_options, list_option
from haspassed.names import is_local
from haspassed.rabbitmq.connection import Broker
from haspassed.signals import run_until_signal

log = logging.getLogger("haspassed.dashboard")


@click.command()
@click.argument("apps", metavar="MODULE:SUBSCRIBER...", nargs=-1, required=True)
@click.option(
    "--http", type=Address(), default="127.0.0.1:8080", show_default=True, help="Listen here.", **TYPED_ONLY
)
@broker_options(required=False)
@list_option("--allow-host", "hosts", metavar="NAMES", help="Other host names by which it is reached.")
@click.option("--show-payloads", is_flag=True, help="Show the payloads of keys and events.")
def dashboard(
    apps: tuple[str, ...],
    http: tuple[str, int],
    broker: str | None,
    exchange: str,
    hosts: list[str],
    show_payloads: bool,
) -> None:
    """Serve a page with a time line of what ran and what will fire. It has no login.

    It only reads the subscribers' stores. Given a staging exchange, it has buttons that move its time.

    \b
    Examples:
      haspassed dashboard policies:policies billing:billing
      haspassed dashboard policies:policies --broker amqp://localhost --exchange staging
    """
    from haspassed.clock.http import listen  # aiohttp takes 9 MB
    from haspassed.dashboard.server import Dashboard
    from haspassed.dashboard.sources import Source
    from haspassed.dashboard.staging import Staging

    start_logging()
    for name in hosts:
        if not re.fullmatch(r"[\w.-]+", name):
            raise ValueError(f"--allow-host {name!r} is not a host name alone, such as time.example.com")
    sources = [Source(app.strip(), load_subscriber(app)) for app in apps]
    if len({source.name for source in sources}) < len(sources):
        raise ValueError("two of the subscribers have one name: give each once")
    staging = Staging(Broker(broker, exchange)) if broker and not is_local(broker) else None
    host, port = http
    app = Dashboard(sources, staging, hosts=[host, *hosts], show_payloads=show_payloads).app()

    async def serve() -> None:
        async with listen(app, host, port) as found:
            if not re.fullmatch(r"localhost|::1|127(\.\d+){3}", host):
                log.warning("the dashboard has no login, and all who can reach %s can use it", host)
            click.echo(f"the dashboard is at http://{f'[{host}]' if ':' in host else host}:{found}/")
            await asyncio.Event().wait()

    run_until_signal(serve())
