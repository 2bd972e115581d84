"""haspassed subscribe"""

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.logs import log_options, start_logging
from haspassed.cli.options import broker_options, http_option
from haspassed.cli.serving import serve


@click.command()
@click.argument("target", metavar="MODULE:SUBSCRIBER")
@broker_options()
@click.option("--simulated", is_flag=True, help="Follow a fake clock, and not the real one.")
@http_option
@log_options
def subscribe(
    target: str,
    broker: str,
    exchange: str,
    simulated: bool,
    http: tuple[str, int] | None,
    log_level: str,
    log_format: str,
) -> None:
    """Run a subscriber. Replicas share its work.

    With --broker local:// it needs no RabbitMQ and no clock, and follows this host's time.

    \b
    Example:
      haspassed subscribe app.policies:policies --broker amqp://localhost
      haspassed subscribe app.policies:policies --broker local://
    """
    start_logging(log_level, log_format)
    subscriber = load_subscriber(target)
    subscriber._access.simulated_setting = simulated or bool(subscriber._access.simulated_setting)
    service = subscriber._service(broker, exchange)
    serve(service.run, http, service.not_ready, subscriber.metrics())
