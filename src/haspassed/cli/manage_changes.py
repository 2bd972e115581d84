"""The verbs of `manage` that change a handler's state."""

import click

from haspassed.cli.manage_options import read_time, the_subscriber, yes_option
from haspassed.cli.manage_rerun import NO_REPLICA, watch
from haspassed.cli.operating import Meter, confirm, note, operating
from haspassed.cli.options import TYPED_ONLY, json_option
from haspassed.cli.tables import counted, local, print_json, print_line
from haspassed.operations import Row


@click.command()
@click.argument("name")
@json_option
def pause(name: str, as_json: bool) -> None:
    """Start no more of a handler's work. What is running finishes, and a rerun is called off."""
    with operating(the_subscriber()) as (operator, loop):
        done = loop.run(operator.pause(name))
    since = local(done["paused_since"], operator.declared.zone_of(name))
    state = "was already paused, and has been" if done["was_paused"] else "is paused"
    extras = f"; called off {counted(done['called_off'], 'request')}" if done["called_off"] else ""
    _report(done, as_json, f"{name!r} {state} since {since}{extras}")


@click.command()
@click.argument("name")
@click.option("--skip-missed", is_flag=True, help="Skip all of its work that is due by now.", **TYPED_ONLY)
@yes_option
@json_option
def resume(name: str, skip_missed: bool, yes: bool, as_json: bool) -> None:
    """Let a paused handler go on. It first runs all that it has missed."""
    skipped = None
    with operating(the_subscriber()) as (operator, loop):
        zone = operator.declared.zone_of(name)
        if skip_missed:
            if not yes:
                missed = loop.run(operator.skip_missed(name, really=False))
                confirm(f"this skips {_work(missed, zone)} of {name!r} for good")
            with Meter("keys looked at") as meter:
                skipped = loop.run(operator.skip_missed(name, progress=meter.add))
        done = loop.run(operator.resume(name))
    text = f"{name!r} is resumed" if done["was_paused"] else f"{name!r} was not paused"
    text += f"; skipped {_work(skipped, zone)}" if skipped else ""
    _report({**done, "skipped": skipped["count"] if skipped else 0}, as_json, text)


@click.command()
@click.argument("name")
@click.option("--key", help="The key of a countdown to fire now.", **TYPED_ONLY)
@json_option
def trigger(name: str, key: str | None, as_json: bool) -> None:
    """Run a tick handler once more now, or fire a key now."""
    with operating(the_subscriber()) as (operator, loop):
        done = loop.run(operator.trigger(name, key))
        has_replicas = loop.run(operator.read(lambda view: view.live_workers))
    _report(done, as_json, f"{name!r} is triggered" if key is None else f"key {key!r} of {name!r} is fired")
    if not has_replicas:
        note(NO_REPLICA)


@click.command()
@click.argument("name")
@click.option(
    "--from", "start", metavar="TIME", required=True, help="A date, a time, or a duration ago.", **TYPED_ONLY
)
@click.option("--to", "end", metavar="TIME", required=True, help="The same, or now.", **TYPED_ONLY)
@yes_option
@json_option
def rerun(name: str, start: str, end: str, yes: bool, as_json: bool) -> None:
    """Run past ticks again, with their ids.

    It takes those that end from --from through --to. A date is the midnight that begins it, so the
    day of 1 March is the tick that ends on 2 March. The replicas do the work, and this shows their progress.
    """
    with operating(the_subscriber()) as (operator, loop):
        loop.run(operator.check_store())
        zone, now = operator.declared.zone_of(name), loop.run(operator.now())
        span = read_time("--from", start, zone, now), read_time("--to", end, zone, now)
        if not yes:
            ticks = loop.run(operator.rerun(name, *span, really=False))
            confirm(f"this runs {_work(ticks, zone)} of {name!r} again, with all their effects")
            # No tick that ends while the question stands may join those that were shown.
            span = span[0], read_time("--to", ticks["last"], zone, now)
        done = loop.run(operator.rerun(name, *span))
        if not as_json:
            print_line(f"asked for {_work(done, zone)} of {name!r} again")
        left, trouble = loop.run(watch(operator, name, done["count"]))
    if as_json:
        print_json({**done, "left": left})
    if trouble:
        raise click.ClickException(trouble)


@click.command()
@click.argument("old")
@click.argument("new")
@json_option
def rename(old: str, new: str, as_json: bool) -> None:
    """Move a countdown's or a counter's keys to a declared name. Their ids change."""
    with operating(the_subscriber()) as (operator, loop), Meter("keys looked at") as meter:
        done = loop.run(operator.rename(old, new, progress=meter.add))
    _report(done, as_json, f"moved {counted(done['moved'], 'key')} from {old!r} to {new!r}")
    if done["left"]:
        raise click.ClickException(
            f"{old!r} still has {counted(done['left'], 'key')}: rename again for those that were running or "
            f"locked, and forget those that {new!r} has already"
        )


@click.command()
@click.argument("name")
@json_option
def recount(name: str, as_json: bool) -> None:
    """Count the keys of a declared calendar again, after you have changed it. They move earlier or later."""
    with operating(the_subscriber()) as (operator, loop), Meter("keys looked at") as meter:
        done = loop.run(operator.recount(name, progress=meter.add))
    _report(done, as_json, f"counted {counted(done['counted'], 'key')} again, and {done['moved']:,} moved")
    if done["left"]:
        raise click.ClickException(f"{counted(done['left'], 'key')} were running or locked: recount again")


@click.command()
@click.argument("name")
@yes_option
@json_option
def forget(name: str, yes: bool, as_json: bool) -> None:
    """Remove the keys and the position of a handler that is gone."""
    with operating(the_subscriber()) as (operator, loop):
        zone = operator.declared.zone
        if not yes:
            state = loop.run(operator.forget(name, really=False))
            confirm(f"this removes {_state(state, zone)} of {name!r} for good")
        with Meter("keys looked at") as meter:
            done = loop.run(operator.forget(name, progress=meter.add))
    _report(done, as_json, f"removed {_state(done, zone)} of {name!r}")
    if done["left"]:
        raise click.ClickException(
            f"{name!r} still has {counted(done['left'], 'key')}, running or locked: forget it again"
        )


def _report(done: Row, as_json: bool, text: str) -> None:
    print_json(done) if as_json else print_line(text)


def _work(row: Row, zone: str) -> str:
    if "first" not in row:
        return counted(row["count"], "due key")
    first, last = local(row["first"], zone), local(row["last"], zone)
    span = f" (ending {first if first == last else f'from {first} through {last}'})" if first else ""
    return counted(row["count"], "tick") + span


def _state(row: Row, zone: str) -> str:
    position = row["position"] and f"the position {local(row['position'], zone)}"
    keys = counted(row["keys"], "key") if row["keys"] or not position else None
    return " and ".join(filter(None, [keys, position]))
