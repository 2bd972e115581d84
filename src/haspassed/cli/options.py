"""Options that several commands share."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import click

from haspassed.environment import broker_url
from haspassed.recurrence import parse_duration

Command = TypeVar("Command", bound=Callable[..., Any])


class _BrokerOption(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        return broker_url()


def broker_options(*, required: bool = True) -> Callable[[Command], Command]:
    broker = click.option(
        "--broker",
        cls=_BrokerOption,
        metavar="URL",
        required=required,
        help="amqp://user:password@host:5672/vhost, or amqps://...?cafile=ca.pem",
    )
    exchange = click.option("--exchange", metavar="NAME", default="haspassed", show_default=True)
    return lambda command: broker(exchange(command))


def list_option(*names: str, default: str = "", **details: Any) -> Callable[[Command], Command]:
    """An option that may be repeated, and whose values may be lists with commas."""

    def split(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[str]:
        return [word.strip() for value in values for word in value.split(",") if word.strip()]

    defaults = [default] if default else []
    return click.option(*names, multiple=True, default=defaults, show_default=True, callback=split, **details)


# Left in a file or a shell, such an option would change what every later command does.
TYPED_ONLY: dict[str, Any] = {"allow_from_autoenv": False}


class Duration(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error))


class Address(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "host:port"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, int]:
        found = re.fullmatch(r"(?:\[([\w:.%]+)\]:|([\w.-]*):)?(\d{1,5})", value.strip(), re.ASCII)
        if not found or int(found[3]) > 65535:
            self.fail(f"{value!r} is not HOST:PORT, such as 127.0.0.1:8080")
        return found[1] or found[2] or "127.0.0.1", int(found[3])


http_option = click.option("--http", type=Address(), help="Serve /healthz, /readyz and /metrics here.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
