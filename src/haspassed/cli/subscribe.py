"""haspassed subscribe"""

import asyncio

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.logs import log_options, start_logging
from haspassed.cli.options import broker_options, http_option
from haspassed.cli.serving import serve
from haspassed.subscriber.subscriber import runtime_of


@click.command()
@click.argument("targets", metavar="MODULE:SUBSCRIBER...", nargs=-1, required=True)
@broker_options()
@click.option("--simulated", is_flag=True, help="Follow a fake clock, and not the real one.")
@http_option
@log_options
def subscribe(
    targets: tuple[str, ...],
    broker: str,
    exchange: str,
    simulated: bool,
    http: tuple[str, int] | None,
    log_level: str,
    log_format: str,
) -> None:
    """Run a subscriber, or several. Replicas share the work.

    With --broker local:// it needs no RabbitMQ and no clock, and follows this host's time.

    \b
    Example:
      haspassed subscribe app.policies:policies --broker amqp://localhost
      haspassed subscribe app.policies:policies --broker local://
    """
    start_logging(log_level, log_format)
    subscribers = dict.fromkeys(map(load_subscriber, targets))
    runtimes = [runtime_of(subscriber) for subscriber in subscribers]
    for runtime in runtimes:
        runtime.access.simulated_setting = simulated or bool(runtime.access.simulated_setting)
    services = [runtime.make_service(broker, exchange) for runtime in runtimes]

    async def run() -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for service in services:
                    group.create_task(service.run())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__

    def not_ready() -> str | None:
        return next(filter(None, (service.not_ready() for service in services)), None)

    serve(run, http, not_ready, *(subscriber.metrics() for subscriber in subscribers))
