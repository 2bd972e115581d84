"""The database's clock, as a second opinion on this host's."""

from haspassed import host
from haspassed.leaps import LEAP
from haspassed.recurrence import format_duration
from haspassed.subscriber.worker.link import StoreLink


async def ahead_of_the_database(link: StoreLink) -> str | None:
    """A reason to hold. It finds a host that was wrong from its boot, which has no leap to see."""
    now = host.now()  # first, so that a slow answer does not make the host look ahead
    theirs = await link.once(lambda tx: tx.server_time(), "each")
    if theirs is None or now - theirs <= LEAP:
        return None
    return (
        f"this host's time is {format_duration(round((now - theirs) / 60) * 60)} ahead of the database's: "
        "correct the one that is wrong"
    )
