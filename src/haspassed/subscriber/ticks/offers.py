"""The ticks that handlers are owed now: the next by each one's timetable, and those an operator asked for."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace

from haspassed.stores.records import TICK, Named, Position, Wait
from haspassed.stores.store import Transaction
from haspassed.subscriber.claiming import TickOffer
from haspassed.subscriber.handlers import EXTRA, Handlers
from haspassed.subscriber.ticks.controls import write_controls
from haspassed.subscriber.ticks.deploys import Deploys


def owed_ticks(
    handlers: Handlers,
    deploys: Deploys,
    positions: Mapping[str, Position],
    reached: int,
    report: Callable[[str, Exception], None],
) -> Iterator[TickOffer]:
    for rank, handler in enumerate(handlers.ticks):
        position, timetable = positions[handler.name], deploys.timetables[handler.name]
        if handler.name in deploys.paused or not timetable.current:
            continue
        try:
            owed = timetable.owed(position, reached if handler.only_latest else None)
        except Exception as error:  # its holidays are the application's code
            report(handler.name, error)
            continue
        if owed:
            failure = position.failure if owed[0] <= reached else None
            wait = failure.wait if failure else None
            at = failure.retry_at if failure and wait is not None else owed[0]
            yield wait, (at, rank), (position, owed, False)


def extra_ticks(
    tx: Transaction,
    handlers: Handlers,
    deploys: Deploys,
    positions: Mapping[str, Position],
    in_hand: Container[Named],
    now: float,
    report: Callable[[str, Exception], None],
) -> list[TickOffer]:
    """They stand behind the retries, so they wait for no tick and a long rerun holds nothing back."""
    offers: list[TickOffer] = []
    controls = dict(deploys.controls)
    for rank, handler in enumerate(handlers.ticks):
        name, timetable = handler.name, deploys.timetables[handler.name]
        extras, row = controls[name].extras, positions.get(EXTRA + name)
        if not (extras or row) or (name, TICK) in in_hand or not timetable.current:
            continue
        try:
            while extras and not (owed := next(extras[0].ticks(timetable, row), None)):
                extras = extras[1:]
        except Exception as error:
            report(name, error)
            continue
        controls[name] = replace(controls[name], extras=extras)
        if row and not (extras and row.offset == extras[0].id):
            tx.remove_position(EXTRA + name)
            row = None
        if extras and owed:
            if row is None:
                tx.move(EXTRA + name, None, row := Position(extras[0].after, extras[0].id))
            at = row.failure.retry_at if row.failure else now
            offers.append((Wait.BACKOFF, (at, rank), (row, owed, True)))
    if controls != deploys.controls:
        write_controls(tx, controls)
    return offers
