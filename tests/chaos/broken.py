"""`python -m tests.chaos.broken FLAW,FLAW ARGUMENTS...` is the haspassed command with flaws patched in."""

import asyncio
import sys
from contextlib import closing
from datetime import datetime
from uuid import uuid4


def drop_a_tick():
    from haspassed.rabbitmq import publishing

    publish = publishing.publish

    async def publish_most(channel, exchange, message, **options):
        if message.id.endswith("3Z"):
            return publishing.CONFIRMED
        return await publish(channel, exchange, message, **options)

    publishing.publish = publish_most


def checkpoint_first():
    from haspassed.rabbitmq.lease import Lease

    publish = Lease.publish

    async def save_then_publish(lease, messages):
        if messages := list(messages):
            end = datetime.fromisoformat(messages[-1].id.rpartition("/")[2])
            await lease.save(lease.checkpoint.model_copy(update={"cursor": int(end.timestamp())}))
            await asyncio.sleep(0.8)  # so that a few kills are enough to find it
        return await publish(lease, messages)

    Lease.publish = save_then_publish


def run_fast():
    from haspassed import host

    if "run" in sys.argv:
        now = host.now
        host.now = lambda: now() + (1.5 if now() % 6 < 2 else 0)


def leaps_believed():
    from haspassed.leaps import LeapGuard

    LeapGuard.observe = lambda guard, now, since_boot: 0


def early_ticks_trusted():
    from haspassed.subscriber.ticks.wrong_time import Recovery

    Recovery.note_reached = lambda recovery, reached, now: reached


def progress_first():
    from haspassed.stores.sessions import SqlSession

    begin = SqlSession.begin

    async def commit_then_begin(session, first):
        await begin(session, first)
        await session.commit(lambda tx: None)
        await begin(session, lambda tx: None)

    SqlSession.begin = commit_then_begin


def effects_first():
    import sqlalchemy as sa

    @sa.event.listens_for(sa.Engine, "before_cursor_execute", retval=True)
    def commit_apart(connection, cursor, statement, parameters, context, many):
        if not statement.startswith("INSERT INTO effects"):
            return statement, parameters
        with closing(connection.engine.raw_connection()) as other:
            other.cursor().executemany(statement, parameters if many else [parameters])
            other.commit()
        return "SELECT 1", parameters


def keys_unordered():
    from haspassed.subscriber.claiming import Choice

    Choice._free = lambda choice, rank, places: places


def tokens_ignored():
    from haspassed.stores.queries import SqlTransaction

    def take_whatever_is_there(tx, name, keyed):
        for key, _ in keyed:
            tx.cancel(name, key=key)

    SqlTransaction.take = take_whatever_is_there


def done_when_claimed():
    from haspassed.subscriber.attempt import Attempt

    call, commit = Attempt._call, Attempt._commit

    async def commit_then_call(attempt, argument):
        if not attempt.work.function.takes_db:
            await commit(attempt)
            attempt.run.status = "pending"
        return await call(attempt, argument)

    Attempt._call = commit_then_call


def events_forgotten():
    from haspassed.events.domain import Envelope
    from haspassed.subscriber.events.inbox import EventInbox

    take = EventInbox.take
    Envelope.key = property(lambda envelope: uuid4().hex)
    EventInbox.take = lambda inbox, bodies: take(inbox, [*bodies, *bodies])


FLAWS = {
    flaw.__name__: flaw
    for flaw in (
        drop_a_tick,
        checkpoint_first,
        run_fast,
        leaps_believed,
        early_ticks_trusted,
        progress_first,
        effects_first,
        keys_unordered,
        tokens_ignored,
        done_when_claimed,
        events_forgotten,
    )
}

if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        FLAWS[name]()
    from haspassed.cli import main

    main()
