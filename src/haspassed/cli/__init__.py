"""The `haspassed` command."""

import re
import sys

import click

from haspassed.cli.advance import advance
from haspassed.cli.check import check
from haspassed.cli.dashboard import dashboard
from haspassed.cli.inspect import inspect
from haspassed.cli.loading import Project
from haspassed.cli.manage import manage
from haspassed.cli.output import OutputFailed, ReaderLeft
from haspassed.cli.preview import preview
from haspassed.cli.replay import replay
from haspassed.cli.reset import reset
from haspassed.cli.rewind import rewind
from haspassed.cli.run import run
from haspassed.cli.settings import add_settings
from haspassed.cli.simulate import simulate
from haspassed.cli.status import status
from haspassed.cli.subscribe import subscribe
from haspassed.cli.tail import tail
from haspassed.masking import printable
from haspassed.testing import HandlerFailed

_LONGEST_ERROR = 600


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="haspassed", prog_name="haspassed")
def haspassed() -> None:
    """The passage of time as events.

    Every flag is also a variable (--broker is HASPASSED_BROKER) and a key in --config FILE.toml.
    A flag beats a variable, which beats the file.

    \b
    Examples:
      haspassed run --print --units second
      haspassed run --broker amqp://localhost --zone Europe/London
      haspassed tail --broker amqp://localhost
      haspassed preview "Daily at 02:30 Europe/Warsaw"
    """


for command in (
    run,
    tail,
    preview,
    subscribe,
    simulate,
    advance,
    reset,
    replay,
    status,
    rewind,
    inspect,
    check,
    manage,
    dashboard,
):
    haspassed.add_command(command)
add_settings(haspassed)


def main(words: list[str] | None = None, name: str = "haspassed", project: Project | None = None) -> None:
    """Run the command line. What the user can put right is one line, with no traceback."""
    try:
        sys.exit(haspassed.main(words, name, standalone_mode=False, obj=project))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except ReaderLeft:
        sys.exit(0)
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        # It may quote a URL that was given without --broker, in any state.
        _fail(
            re.sub(r"[(\'\"][^(\'\"]*@", lambda found: f"{found[0][0]}***@", error.format_message()),
            error.exit_code,
        )
    except ValueError as error:
        _fail(str(error), 2)
    except (OSError, OutputFailed, HandlerFailed) as error:
        _fail(str(error), 1)


def _fail(message: str, status: int) -> None:
    line = printable(" ".join(message.splitlines()))
    if len(line) > _LONGEST_ERROR:  # it quotes a huge value, and the rule and the fix come after that
        line = f"{line[:120]} ... {line[-300:]}"
    click.echo(f"haspassed: {line}", err=True)
    sys.exit(status)
