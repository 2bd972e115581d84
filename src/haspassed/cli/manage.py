"""haspassed manage"""

import click

from haspassed.cli.manage_changes import forget, pause, recount, rename, rerun, resume, trigger
from haspassed.cli.manage_reports import runs, upcoming
from haspassed.cli.manage_retire import retire
from haspassed.cli.manage_store import copy, migrate, sql

VERBS = upcoming, runs, pause, resume, trigger, rerun, rename, recount, forget, sql, migrate, copy, retire


def _not_a_verb(_: click.Context, __: click.Parameter, app: str) -> str:
    if app in manage.commands:
        raise ValueError(f"the subscriber comes before the verb, as in: haspassed manage app:billing {app}")
    return app


@click.group(commands=VERBS, subcommand_metavar="VERB [ARGS]...", no_args_is_help=True)
@click.argument("app", callback=_not_a_verb)
def manage(app: str) -> None:
    """Look ahead and back, pause, run again, and move a subscriber's state.

    APP is MODULE:SUBSCRIBER. Most verbs work on its store while replicas run, and need no broker. Times are
    shown in the handler's zone, and so is one read that has no offset.

    \b
    Examples:
      haspassed manage app:billing upcoming --within 7d
      haspassed manage app:billing pause close
      haspassed manage app:billing rerun close --from 2027-03-02 --to 2027-03-04
      haspassed manage app:billing rerun --help
    """
