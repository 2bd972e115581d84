"""Cron expressions."""

import re
from dataclasses import dataclass

from .cron_days import cron_days
from .cron_fields import (
    HOUR,
    MINUTE,
    MONTH,
    MONTHDAY,
    SECOND,
    WEEKDAY,
    Field,
    FieldParser,
    Values,
    spell,
    spell_listed,
    spell_starred,
)
from .errors import RecurrenceError, quote
from .readings import RegularReadings, times_of_day
from .wall_clock import WallClock
from .zones import Zone

MACROS = {
    "@every_second": "* * * * * *",
    "@every_minute": "* * * * *",
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = (SECOND, MINUTE, HOUR, MONTHDAY, MONTH, WEEKDAY)
_FIELD_START = re.compile(r"[*?\d]|[LH]\b|(SUN|MON|TUES?|WED(NES)?|THU(RS?)?|FRI|SAT(UR)?)(DAY)?L?\b(?!\.)")
_ON_THE_MINUTE: Values = frozenset({0})


@dataclass(frozen=True)
class Cron:
    fields: tuple[Values, ...]  # five or six, as written
    modulo: bool
    fixed: bool  # its times are fixed local times, rather than following the clock as it runs
    either: bool  # the two day fields are ORed

    def instants(self, zone: Zone) -> WallClock:
        *times, monthdays, months, weekdays = self._six_fields()
        seconds, minutes, hours = ([int(value) for value in values] for values in times)
        days = cron_days(monthdays, months, weekdays, self.either)
        return WallClock(RegularReadings(days, times_of_day(hours, minutes, seconds)), zone, fixed=self.fixed)

    def spelling(self) -> str:
        """One text for all the ways of writing these values. A leading star has meaning, so it is kept."""
        seconds, minutes, hours, monthdays, months, weekdays = self._six_fields()
        times = self._spell_pair({MINUTE: minutes, HOUR: hours}, star=not self.fixed)
        days = {MONTHDAY: monthdays, WEEKDAY: weekdays}
        if self.either and any(values >= field.every for field, values in days.items()):
            dates = ["*", "*"]
        elif self.modulo:
            dates = [spell(field, values, True) for field, values in days.items()]
        else:
            dates = self._spell_pair(days, star=not self.either)
        words = [*times, dates[0], spell(MONTH, months, self.modulo), dates[1]]
        return " ".join(words if seconds == _ON_THE_MINUTE else [spell(SECOND, seconds, self.modulo), *words])

    def _six_fields(self) -> tuple[Values, ...]:
        return (_ON_THE_MINUTE, *self.fields)[-6:]

    def _spell_pair(self, pair: dict[Field, Values], *, star: bool) -> list[str]:
        """Two fields, of which at least one starts with a star, or else neither does."""
        if not star:
            return [spell_listed(values) for values in pair.values()]
        first, second = (spell(field, values, self.modulo) for field, values in pair.items())
        if "*" in first + second:
            return [first, second]
        first_starred, second_starred = (spell_starred(*item, self.modulo) for item in pair.items())
        choices = [[first_starred, second], [first, second_starred]]
        return min(filter(all, choices), key=lambda words: len("".join(words)))


def parse_cron(expression: str, *, modulo: bool) -> Cron:
    words = _expand_macro(expression).split()
    _refuse_other_layouts(expression, words)
    parser = FieldParser(expression, modulo)
    fields = tuple(
        parser.parse(field, word) for field, word in zip(_FIELDS[-len(words) :], words, strict=True)
    )
    minute, hour, monthday, _, weekday = (word[0] in "*?" for word in words[-5:])
    return Cron(fields, modulo, fixed=not (minute or hour), either=not (modulo or monthday or weekday))


def _expand_macro(expression: str) -> str:
    if not expression.startswith("@"):
        return expression
    name, _, rest = expression.partition(" ")
    if name.lower() == "@reboot":
        raise RecurrenceError('"@reboot" names no time, so it is not a recurrence; run that work at start-up')
    if name.lower() == "@every":
        raise RecurrenceError(f'{quote(expression)} is robfig/cron\'s "@every"; write it as in "Every 90m"')
    if name.lower() not in MACROS:
        raise RecurrenceError(f"macro {quote(name)} is unknown; use one of {', '.join(MACROS)}")
    if rest:
        raise _crontab_line(expression, rest)
    return MACROS[name.lower()]


def _refuse_other_layouts(expression: str, words: list[str]) -> None:
    if loose := re.search(r"^#|[,/-] | ,|,$", " ".join(words[:6])):
        raise RecurrenceError(
            f'{quote(expression)} has a "{loose[0].strip()}" that joins nothing; spaces separate fields, '
            "so write them as in 1,15 or 1-5/2, and leave out comments"
        )
    for index in range(5, len(words)):
        if not _FIELD_START.match(words[index].upper()):
            raise _crontab_line(expression, " ".join(words[index:]))
    if len(words) == 7 or (len(words) == 6 and _ends_in_year(words)):
        raise RecurrenceError(
            f"{quote(expression)} ends in a year field, as in Quartz or AWS, which is not supported; "
            "leave it out, or use an RRULE with UNTIL"
        )
    if len(words) not in (5, 6):
        raise RecurrenceError(
            f"cron expression {quote(expression)} needs 5 fields, not {len(words)}; write minute, hour, "
            "day of month, month and day of week, or 6 fields with seconds first"
        )


def _ends_in_year(words: list[str]) -> bool:
    """AWS's six fields run from minute to year, and have a "?" where ours have the hour or the month."""
    marked = words.count("?") == 1 and "?" in (words[2], words[4]) and words[:2] != ["*", "*"]
    return bool(re.match(r"[12]\d{3}", words[5])) or (marked and words[5] == "*")


def _crontab_line(expression: str, command: str) -> RecurrenceError:
    return RecurrenceError(
        f"{quote(expression)} looks like a crontab line: {quote(command)} is not a day of the week "
        'or a zone; leave out the command, or give a zone by its IANA name, such as "Europe/London"'
    )
