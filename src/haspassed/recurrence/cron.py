"""Cron expressions."""

from dataclasses import dataclass

from .cron_days import cron_days, in_years
from .cron_dialects import DIALECTS
from .cron_fields import (
    HOUR,
    MINUTE,
    MONTH,
    MONTHDAY,
    SECOND,
    WEEKDAY,
    YEAR,
    Field,
    Values,
    spell,
    spell_listed,
    spell_starred,
    spell_weekdays,
)
from .cron_layouts import split_fields
from .errors import RecurrenceError, quote
from .readings import RegularReadings, times_of_day
from .wall_clock import WallClock
from .zones import Zone

_FIELDS = (SECOND, MINUTE, HOUR, MONTHDAY, MONTH, WEEKDAY, YEAR)
_ON_THE_MINUTE: Values = frozenset({0})
_ANY_YEAR = YEAR.every


@dataclass(frozen=True)
class Cron:
    fields: tuple[Values, ...]  # five, six or seven, as written
    dialect: str
    fixed: bool  # its times are fixed local times, rather than following the clock as it runs
    either: bool  # the two day fields are ORed

    @property
    def modulo(self) -> bool:
        return self.dialect == "modulo"

    def days(self) -> bytes:
        *_, monthdays, months, weekdays, years = self._seven_fields()
        days = cron_days(monthdays, months, weekdays, self.either)
        return days if years == _ANY_YEAR else in_years(days, years)

    def instants(self, zone: Zone) -> WallClock:
        seconds, minutes, hours = ([int(value) for value in values] for values in self._seven_fields()[:3])
        readings = RegularReadings(self.days(), times_of_day(hours, minutes, seconds))
        return WallClock(readings, zone, fixed=self.fixed)

    def spelling(self) -> str:
        """One text for all the ways of writing these values. A leading star has meaning, so it is kept."""
        seconds, minutes, hours, monthdays, months, weekdays, years = self._seven_fields()
        times = self._spell_pair({MINUTE: minutes, HOUR: hours}, star=not self.fixed)
        monthday, weekday = self._spell_days(monthdays, weekdays)
        words = [*times, monthday, spell(MONTH, months, self.modulo), weekday]
        if seconds != _ON_THE_MINUTE or self.dialect in ("quartz", "spring"):
            words.insert(0, spell(SECOND, seconds, self.modulo))
        if years != _ANY_YEAR:
            words.append(spell(YEAR, years, False))
        return " ".join(words if self.dialect == "debian" else [f"CRON_DIALECT={self.dialect}", *words])

    def _seven_fields(self) -> tuple[Values, ...]:
        seconds = [_ON_THE_MINUTE] if len(self.fields) == 5 else []
        return (*seconds, *self.fields, _ANY_YEAR)[:7]

    def _spell_days(self, monthdays: Values, weekdays: Values) -> list[str]:
        days = {MONTHDAY: monthdays, WEEKDAY: weekdays}
        if self.dialect in ("quartz", "spring"):
            monthday, quartz = spell(MONTHDAY, monthdays, False), self.dialect == "quartz"
            if weekdays >= WEEKDAY.every:
                return [monthday, "?" if quartz else "*"]
            return ["?" if quartz else monthday, spell_weekdays(weekdays)]
        if self.either and any(values >= field.every for field, values in days.items()):
            return ["*", "*"]
        if self.modulo:
            return [spell(field, values, True) for field, values in days.items()]
        return self._spell_pair(days, star=not self.either)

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


def parse_cron(expression: str, dialect: str | None = None) -> Cron:
    """With no dialect, seven fields are Quartz's and fewer are Debian's."""
    words, dialect = split_fields(expression, dialect)
    parser = DIALECTS[dialect](expression)
    written = dict(zip(_FIELDS[len(words) == 5 :], words, strict=False))
    values = {field: parser.parse(field, word) for field, word in written.items()}
    if dialect == "quartz" and not any(values[field] >= field.every for field in (MONTHDAY, WEEKDAY)):
        raise RecurrenceError(
            f'{quote(expression)} sets both day fields, which Quartz and AWS do not allow; write "?" for '
            'one of them, and a month\'s first Monday as in "MON#1"'
        )
    starred = {field for field, word in written.items() if word[0] in "*?/"}
    either = dialect == "debian" and starred.isdisjoint({MONTHDAY, WEEKDAY})
    return Cron(tuple(values.values()), dialect, fixed=starred.isdisjoint({MINUTE, HOUR}), either=either)
