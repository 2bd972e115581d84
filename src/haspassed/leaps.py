"""Noticing that a host's time has leapt. Times are passed in."""

# A smaller step is a time service doing its job.
LEAP = 300
# Replicas' hosts differ a little. A time this far ahead is waited for without an alarm.
TOLERATED_SKEW = 2


class LeapGuard:
    """Believes a new time only once it has stood for `accept_after` seconds.

    The wall clock less the time since boot is the instant of the boot, which moves only when the wall
    clock is set. Call `observe` every second or so: the wait begins when a leap is first seen.

    A process that starts after a leap cannot see it. So what is believed is stored, as `note`, and the next
    process on the same boot of the host is told it by `recall`.
    """

    def __init__(self, accept_after: float, boot_id: str = "") -> None:
        self._accept_after = accept_after
        self._boot_id = boot_id
        self._believed: float | None = None
        self._before: float | None = None  # what was believed until the last leap forward
        self._latest = 0.0
        self._stands_since = 0.0

    def observe(self, now: float, since_boot: float) -> float:
        """How far `now` is ahead of the time that is believed, or 0 when there is no leap forward.

        A leap back must stand as long before it is believed, so that its correction is no leap. But one
        that undoes a leap forward is believed at once, so that the next leap is doubted again.
        """
        booted = now - since_boot
        if abs(booted - self._latest) > LEAP:
            self._stands_since = since_boot
        self._latest = booted
        if self._before is not None and abs(booted - self._before) <= LEAP:
            self._believed, self._before = booted, None
        if (
            self._believed is None
            or abs(booted - self._believed) <= LEAP
            or since_boot - self._stands_since >= self._accept_after
        ):
            if self._believed is not None and booted - self._believed > LEAP:
                self._before = self._believed
            self._believed = booted
        return max(0.0, booted - self._believed)

    @property
    def note(self) -> str:
        """The boot's id, and the instant of the boot that is believed, to the minute."""
        return (
            f"{self._boot_id} {round(self._believed / 60) * 60}" if self._boot_id and self._believed else ""
        )

    def recall(self, note: str) -> None:
        boot_id, _, booted = note.partition(" ")
        if note and boot_id == self._boot_id and (self._believed is None or int(booted) < self._believed):
            self._believed = int(booted)
