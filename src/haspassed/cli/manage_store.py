"""The verbs of `manage` that act on a whole store."""

import click

from haspassed.cli.manage_options import the_subscriber
from haspassed.cli.operating import Meter, note, operating
from haspassed.cli.options import TYPED_ONLY, json_option
from haspassed.cli.output import stream
from haspassed.cli.tables import counted, local, print_json, print_line
from haspassed.stores import MEMORY, make_store
from haspassed.stores.memory import MemoryStore
from haspassed.stores.store import Store
from haspassed.subscriber.subscriber import runtime_of


@click.command()
def sql() -> None:
    """Print the statements that make or upgrade the tables. It opens no database."""
    from haspassed.stores.sqlalchemy import SqlStore

    store = _with_tables(runtime_of(the_subscriber()).access.store)
    if not isinstance(store, SqlStore):
        raise ValueError("Django makes the tables of a django:// store: see manage.py sqlmigrate")
    stream("\n".join(f"{statement};\n" for statement in store.script()).rstrip())


@click.command()
@json_option
def migrate(as_json: bool) -> None:
    """Make or upgrade the tables."""
    subscriber = the_subscriber()
    with operating(subscriber) as (_, loop):
        changed = loop.run(_with_tables(runtime_of(subscriber).access.store).migrate())
    prefix = runtime_of(subscriber).access.prefix
    said = f"the tables {prefix}* are up to date{' now' if changed else ' already: nothing changed'}"
    print_json({"table_prefix": prefix, "changed": changed}) if as_json else print_line(said)


@click.command()
@click.argument("url", required=False)
@click.option(
    "--simulated", is_flag=True, help="Make the copy follow a fake clock, for staging.", **TYPED_ONLY
)
@click.option(
    "--undo", is_flag=True, help="Take a move back, so that this store is used again.", **TYPED_ONLY
)
@json_option
def copy(url: str | None, simulated: bool, undo: bool, as_json: bool) -> None:
    """Copy the subscriber's state to another store, which must hold none of it.

    It copies all as of one moment, or nothing. The application's own tables are not copied.

    Without --simulated it is a move, and no process starts on the old store afterwards. First stop the
    replicas and all that starts countdowns.
    """
    from haspassed.operations import copying  # it loads SQLAlchemy, which the clock does without
    from haspassed.stores.urls import shown

    subscriber = the_subscriber()
    source = _with_tables(runtime_of(subscriber).access.store)
    if bool(url) == undo or (undo and simulated):
        raise ValueError("give the URL of the store to copy to, or --undo alone")
    if not url:
        with operating(subscriber):
            was = copying.mark(subscriber.name, source, "")
        said = f"is on this store again: start nothing on {was}" if was else "had not moved: nothing changed"
        print_json({"had_moved_to": was or None}) if as_json else print_line(f"{subscriber.name!r} {said}")
        return
    target = _with_tables(make_store(url, runtime_of(subscriber).access.prefix))
    with operating(subscriber) as (operator, loop), Meter("keys copied") as meter:
        try:
            loop.run(operator.check_store())
            done = copying.copy(subscriber.name, source, target, simulated=simulated, report=meter.set)
            if not done["simulated"]:
                copying.mark(subscriber.name, source, shown(url))
        finally:
            loop.run(target.close())
    counts = ", ".join(counted(done[f"{noun}s"], noun) for noun in ("key", "position", "run"))
    time = (
        f"; the copy is simulated, at {local(done['reached'], subscriber.zone)}" if done["simulated"] else ""
    )
    print_json(done) if as_json else print_line(f"copied and checked {counts} of {subscriber.name!r}{time}")
    if not done["simulated"]:
        note("no process starts on the old store from now on, unless you run `copy --undo` there")
    if done["source_in_use"] and not simulated:
        note(
            "warning: the source is in use, or a replica on it did not stop cleanly. The copy lacks all that "
            "is started there from now on, and does again all that is done there"
        )


def _with_tables(store: Store) -> Store:
    if isinstance(store, MemoryStore):
        raise ValueError(f"{MEMORY} has no tables, and ends with its process: use SQLite or PostgreSQL")
    return store
