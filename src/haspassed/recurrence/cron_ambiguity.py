"""Expressions that name no dialect, and would run on other days in the tool that they seem to come from."""

from contextlib import suppress

from .cron import Cron, parse_cron
from .cron_days import cron_days
from .cron_fields import MONTHDAY, spell_listed, spell_weekdays
from .errors import RecurrenceError, quote


def ambiguity(expression: str) -> str | None:
    """Each reading of the expression and the way to choose one, or None if the tools agree."""
    words = expression.split()
    if len(words) == 5:
        return _both_day_fields(expression)
    if len(words) != 6:
        return None
    ours = parse_cron(expression)
    others = []
    # Quartz insists on a "?", so an expression without one is not from there.
    for dialect in ("quartz", "spring") if "?" in (words[3], words[5]) else ("spring",):
        with suppress(RecurrenceError):
            theirs = parse_cron(expression, dialect)
            if any(theirs.days()) and theirs.days() != ours.days():
                others.append(theirs)
    if not others:
        return None
    readings = " and ".join(f"in {cron.dialect.title()} it means {_days(cron)}" for cron in others)
    choices = " or ".join(f"CRON_DIALECT={cron.dialect}" for cron in others)
    return (
        f"{quote(expression)} is read as {_days(ours)}, but {readings}; begin it with {choices} "
        "for that reading, or with CRON_DIALECT=debian to keep this one"
    )


def _both_day_fields(expression: str) -> str | None:
    """Cron runs on a day that either field allows. Celery, APScheduler and Spring need both."""
    ours = parse_cron(expression)
    monthdays, _, weekdays = ours.fields[2:]
    both = cron_days(*ours.fields[2:], False)
    if both == ours.days() or not any(both):
        return None
    minute, hour, _, month, _ = expression.split()
    week = next((n for n in range(1, 5) if monthdays == set(range(7 * n - 6, 7 * n + 1))), None)
    if week and (weekday := spell_weekdays(weekdays)).isalpha():
        other = f"{minute} {hour} * {month} {weekday.lower()}#{week}"
    else:
        other = f"CRON_DIALECT=spring 0 {expression}"
    return (
        f"{quote(expression)} is read as {_days(ours)}, but in Celery and APScheduler both day fields must "
        f"match; write {quote(other)} for that reading, or begin it with CRON_DIALECT=debian to keep this one"
    )


def _days(cron: Cron) -> str:
    monthdays, weekdays = cron.fields[-3], spell_weekdays(cron.fields[-1])
    dates = f"day {spell_listed(monthdays)} of the month"
    if cron.either:
        return f"{dates} and also every {weekdays}"
    return weekdays if monthdays >= MONTHDAY.every else f"{weekdays} only when that is {dates}"
