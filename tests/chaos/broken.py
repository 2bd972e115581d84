"""`python -m tests.chaos.broken FLAW,FLAW ARGUMENTS...` is the haspassed command with flaws patched in."""

import asyncio
import sys
from contextlib import closing
from datetime import datetime
from uuid import uuid4


def plant(owner, name, flawed):
    """It raises if the target has been renamed. A plain assignment would leave the product sound."""
    getattr(owner, name)
    setattr(owner, name, flawed)


def drop_a_tick():
    """The checker must report: missing tick."""
    from haspassed.rabbitmq import publishing

    publish = publishing.publish

    async def publish_most(channel, exchange, message, **options):
        if message.id.endswith("3Z"):
            return publishing.CONFIRMED
        return await publish(channel, exchange, message, **options)

    plant(publishing, "publish", publish_most)


def checkpoint_first():
    """The checker must report: missing tick."""
    from haspassed.rabbitmq.lease import Lease

    publish = Lease.publish

    async def save_then_publish(lease, messages):
        if messages := list(messages):
            end = datetime.fromisoformat(messages[-1].id.rpartition("/")[2])
            await lease.save(lease.checkpoint.model_copy(update={"cursor": int(end.timestamp())}))
            await asyncio.sleep(0.8)  # so that a few kills are enough to find it
        return await publish(lease, messages)

    plant(Lease, "publish", save_then_publish)


def run_fast():
    """The checker must report: early tick, early effect."""
    from haspassed import host

    if "run" in sys.argv:
        now = host.now
        plant(host, "now", lambda: now() + (1.5 if now() % 6 < 2 else 0))


def leaps_believed():
    """The checker must report: early tick."""
    from haspassed.leaps import LeapGuard

    plant(LeapGuard, "observe", lambda guard, now, since_boot: 0)


def early_ticks_trusted():
    """The checker must report: early effect."""
    from haspassed.subscriber.time.time import RealTime, Time

    plant(RealTime, "see", Time.see)
    plant(RealTime, "is_rewound", Time.is_rewound)


def progress_first():
    """The checker must report: missing effect."""
    from haspassed.stores.sessions import SqlSession

    begin = SqlSession.begin

    async def commit_then_begin(session, first):
        await begin(session, first)
        await session.commit(lambda tx: None)
        await begin(session, lambda tx: None)

    plant(SqlSession, "begin", commit_then_begin)


def effects_first():
    """The checker must report: doubled effect."""
    import sqlalchemy as sa

    @sa.event.listens_for(sa.Engine, "before_cursor_execute", retval=True)
    def commit_apart(connection, cursor, statement, parameters, context, many):
        if not statement.startswith("INSERT INTO effects"):
            return statement, parameters
        with closing(connection.engine.raw_connection()) as other:
            other.cursor().executemany(statement, parameters if many else [parameters])
            other.commit()
        return "SELECT 1", parameters


def subjects_ignored():
    """The checker must report: out of order, two at once."""
    from haspassed.subscriber.keys import countdowns, firings

    for module in firings, countdowns:
        plant(module, "subject_of", lambda key: uuid4().hex)


def failures_overtaken():
    """The checker must report: out of order, event out of order."""
    from haspassed.stores.sql import steps

    plant(steps, "HOLDS_ITS_SUBJECT", "state IN ('waiting', 'delayed')")


def tokens_ignored():
    """The checker must report: lost race."""
    from haspassed.stores.sql import SqlTransaction

    replace = SqlTransaction.replace

    def replace_whatever_is_there(tx, changes, **options):
        found = tx.find([old.named for old, _ in changes], "wait")
        replace(tx, [(found[old.named], new) for old, new in changes if old.named in found], **options)
        return {old.named for old, _ in changes}

    plant(SqlTransaction, "replace", replace_whatever_is_there)
    plant(
        SqlTransaction,
        "claim",
        lambda tx, claims, most, changes: {claim.subject for claim, _ in claims[:most]},
    )


def done_when_claimed():
    """The checker must report: missing call."""
    from haspassed.subscriber.worker.attempt import Attempt

    call, commit = Attempt._call, Attempt._commit

    async def commit_then_call(attempt, *arguments):
        if not attempt.work.function.takes_db:
            await commit(attempt)
            attempt.run.status = "pending"
        return await call(attempt, *arguments)

    plant(Attempt, "_call", commit_then_call)


def events_forgotten():
    """The checker must report: doubled event."""
    from haspassed.events.domain import Envelope
    from haspassed.subscriber.events.inbox import EventInbox

    take = EventInbox.take
    plant(Envelope, "key", property(lambda envelope: uuid4().hex))
    plant(EventInbox, "take", lambda inbox, bodies: take(inbox, [*bodies, *bodies]))


def out_of_step():
    """The checker must report: out of step."""
    from haspassed.subscriber.progress.limits import Limits

    plant(Limits, "allow", lambda limits, row: True)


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
        subjects_ignored,
        failures_overtaken,
        tokens_ignored,
        done_when_claimed,
        events_forgotten,
        out_of_step,
    )
}

if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        FLAWS[name]()
    from haspassed.cli import main

    main()
