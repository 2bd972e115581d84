"""Flags from variables and from a TOML file, for every command alike."""

import difflib
import os
import tomllib
from pathlib import Path

import click

from haspassed.names import suggest

PREFIX = "HASPASSED_"
LONGEST_FILE = 1_000_000


def add_settings(group: click.Group) -> None:
    """Give each option its variable, and each command --config. One file can serve them all."""
    commands = _leaves(group)
    keys = sorted({_key(option) for command in commands for option in _options(command)})

    def load(context: click.Context, _: click.Parameter, path: Path | None) -> None:
        _warn_of_misspelt_variables(keys)
        if path:
            values = _read(path, keys)
            _check_tables(path, values, [_key(option) for option in _options(group.commands["run"])])
            context.default_map = {
                str(option.name): _as_typed(path, option, values[_key(option)])
                for option in _options(context.command)
                if _key(option) in values
            }

    for command in commands:
        config = click.Option(
            ["--config"],
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="A TOML file with a key for any flag.",
            is_eager=True,
            expose_value=False,
            callback=load,
        )
        command.params.append(config)
        for option in _options(command):
            option.envvar = _variable(_key(option))


def _leaves(command: click.Command) -> list[click.Command]:
    if not isinstance(command, click.Group):
        return [command]
    return [leaf for each in command.commands.values() for leaf in _leaves(each)]


def _options(command: click.Command) -> list[click.Option]:
    options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
    return [option for option in options if option.allow_from_autoenv]


def _key(option: click.Option) -> str:
    return max(option.opts, key=len).removeprefix("--")


def _variable(key: str) -> str:
    return PREFIX + key.upper().replace("-", "_")


def _read(path: Path, keys: list[str]) -> dict[str, object]:
    values: dict[str, object] = {}
    for written, value in _parse(path).items():
        key = _as_key(written)
        if key not in keys:
            raise ValueError(f"unknown key {written!r} in {path}: {suggest(key, keys)}")
        if key in values:
            raise ValueError(f"key {key!r} is given twice in {path}")
        values[key] = value
    return values


def _as_key(written: str) -> str:
    return written.strip().lower().replace("_", "-")


def _parse(path: Path) -> dict[str, object]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LONGEST_FILE + 1)
        if len(text) <= LONGEST_FILE:
            return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    raise ValueError(f"{path} has more than {LONGEST_FILE:,} characters: give --config a file of settings")


def _check_tables(path: Path, values: dict[str, object], clock_keys: list[str]) -> None:
    """Only [series] is a table, and TOML puts into it every key that follows."""
    for key, value in values.items():
        if key == "series" and isinstance(value, dict):
            for name, declaration in value.items():
                if _as_key(name) in clock_keys:
                    raise ValueError(f"key {name!r} in {path} stands under [series]: move it above that line")
                if not isinstance(declaration, str):
                    raise ValueError(
                        f'series {name!r} in {path} takes one string, as in payroll = "0 9 25 * *"'
                    )
        elif any(isinstance(each, dict | list) for each in (value if isinstance(value, list) else [value])):
            raise ValueError(f"key {key!r} in {path} takes a plain value or a list of them, not a table")


def _as_typed(path: Path, option: click.Option, value: object) -> str | list[str]:
    """A TOML value as it would stand on the command line."""
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, each in value.items()]
    words = [str(each) for each in value] if isinstance(value, list) else [str(value)]
    if option.multiple:
        return words
    if len(words) != 1:
        raise ValueError(f"key {_key(option)!r} in {path} takes one value here, not {len(words)}")
    return words[0]


def _warn_of_misspelt_variables(keys: list[str]) -> None:
    # Only near misses: Kubernetes sets HASPASSED_PORT and the like for a service of that name.
    known = [_variable(key).removeprefix(PREFIX) for key in [*keys, "config", "broker-file"]]
    for variable in os.environ:
        name = variable.removeprefix(PREFIX)
        if name != variable and name not in known:
            for nearest in difflib.get_close_matches(name, known, n=1, cutoff=0.75):
                click.echo(
                    f"haspassed: {variable} is not a setting: did you mean {PREFIX}{nearest}?", err=True
                )
