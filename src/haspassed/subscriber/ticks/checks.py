"""Which messages a subscriber acts on, and its warnings about the clock. Time is passed in."""

import logging
from collections import Counter
from itertools import islice, pairwise

from haspassed.events.encoding import BadMessage, decode
from haspassed.events.progress import Report, decode_report
from haspassed.events.stepping import TimeHasReached
from haspassed.events.ticks import MODELS, Tick
from haspassed.leaps import LEAP
from haspassed.recurrence import to_seconds
from haspassed.subscriber.handlers import Declared, TickHandler

log = logging.getLogger("haspassed.subscriber")

USUAL_PERIOD = 60


class TickChecks:
    def __init__(self, declared: Declared) -> None:
        self.dropped: Counter[str] = Counter()
        self._declared = declared
        self._finest: int | None = None  # the shortest period heard, in seconds
        self._heard_at: float | None = None
        self._silent = False
        self._warned: set[str] = set()
        self._logged: dict[str, tuple[float, int]] = {}

    def admit(self, body: bytes, now: float, *, simulated: bool) -> Tick | TimeHasReached | None:
        """Return the decoded message. If it is not acceptable, log and count the reason, and return None."""
        try:
            message = _acceptable(body, now, simulated)
        except BadMessage as error:
            self._drop(error, now)
            return None
        if isinstance(message, Tick) and not simulated:
            self._note(message, now)
        return message

    def admit_report(self, body: bytes, now: float) -> Report | None:
        try:
            return decode_report(body)
        except BadMessage as error:
            self._drop(error, now)
            return None

    def check_silence(self, now: float) -> None:
        """Warn once if the next tick of the most frequent series is overdue."""
        if self._heard_at is None:
            self._heard_at = now
        period, quiet = self._finest or USUAL_PERIOD, now - self._heard_at
        if not self._silent and quiet > period * 1.1 + min(60, 10 * period):
            self._silent = True
            log.warning(
                "%s has heard no tick for %.0f s: is the clock running? Try `haspassed status`",
                self._declared.subscriber,
                quiet,
            )

    def _note(self, tick: Tick, now: float) -> None:
        if self._silent:
            log.info("%s hears ticks again", self._declared.subscriber)
        self._heard_at, self._silent = now, False
        period = to_seconds(tick.end) - to_seconds(tick.start)
        if not period or (self._finest is not None and period >= self._finest):
            return
        self._finest = period
        # At one instant the shortest unit comes first. A named series says less about what else is sent.
        if tick.series in MODELS:
            for handler in self._declared.handlers.ticks:
                if handler.name not in self._warned and _spacing(handler, int(now)) < 0.9 * period:
                    self._warned.add(handler.name)
                    log.warning(
                        "handler %r is finer than the clock's finest series, %r, so it will run late and in "
                        "bursts: add a finer unit to the clock's --units",
                        handler.name,
                        tick.series,
                    )

    def _drop(self, error: BadMessage, now: float) -> None:
        """Count every dropped message, but log at most ten a minute for each reason."""
        reason = error.reason
        self.dropped[reason] += 1
        since, lines = self._logged.get(reason, (now, 0))
        since, lines = (since, lines + 1) if 0 <= now - since < 60 else (now, 1)
        self._logged[reason] = since, lines
        if lines <= 10:
            log.warning("%s dropped one %s", self._declared.subscriber, error)


def _acceptable(body: bytes, now: float, simulated: bool) -> Tick | TimeHasReached:
    message = decode(body)
    if not isinstance(message, Tick | TimeHasReached):
        raise BadMessage("foreign", "it is an answer to a fake clock")
    if message.simulated and not simulated:
        raise BadMessage("simulated", "this subscriber follows the real clock")
    if simulated and not message.simulated:
        raise BadMessage("real", "this subscriber follows a fake clock")
    if message.end and not simulated and (ahead := message.end.timestamp() - now) > LEAP:
        raise BadMessage("future", f"it is {ahead:.0f} s ahead of this host's time")
    return message


def _spacing(handler: TickHandler, now: int) -> float:
    """Return the shortest gap between a handler's next few runs, in seconds."""
    instants = islice(handler.series.instants.iterate(now), 8)
    return handler.every * min((b - a for a, b in pairwise(instants)), default=float("inf"))
