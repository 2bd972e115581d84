"""The database's clock, as a second opinion on this host's."""

from haspassed import host
from haspassed.leaps import LEAP
from haspassed.recurrence import format_duration
from haspassed.subscriber.worker.link import StoreLink


async def ahead_of_the_database(link: StoreLink) -> str | None:
    """Return a reason to stop time if this host is ahead of the database, or else None.

    This catches a host whose clock has been wrong since it booted, and so has never leapt.
    """
    now = host.now()  # first, so that a slow answer does not make the host look ahead
    theirs = await link.once(lambda tx: tx.server_time(), "each")
    if theirs is None or now - theirs <= LEAP:
        return None
    return (
        f"this host's time is {format_duration(round((now - theirs) / 60) * 60)} ahead of the database's: "
        "correct the one that is wrong"
    )
