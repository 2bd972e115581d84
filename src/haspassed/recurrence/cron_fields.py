"""One field of a cron expression: from text to a set of values, and back."""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from itertools import groupby

from .errors import RecurrenceError, quote

# A value is a number, or an extension in its one spelling: "L", "L-2", "15W", "LW", "L-2W", "5L" or "1#2".
Values = frozenset[int | str]


@dataclass(frozen=True)
class Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """How many different values there are. Weekdays 0 and 7 are one."""
        return 7 if self is WEEKDAY else self.high - self.low + 1

    @property
    def every(self) -> Values:
        return frozenset(range(self.low, self.low + self.size))


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
MONTHDAY = Field("day of month", 1, 31)
MONTH = Field(
    "month",
    1,
    12,
    (
        *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
        *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
    ),
)
WEEKDAY = Field(
    "day of week", 0, 7, ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
)
YEAR = Field("year", 1970, 2199)

_RANGE = re.compile(r"(?:[*?]|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d{1,9}))?")
_FOREIGN = {
    r"H([(/].*)?": "is Jenkins's hashed value, which is not supported; write a number in place of H",
    r"R([(/].*)?|\d*~.*": "is a random value, which would differ between replicas; write a number",
    r"\d+C": "is Quartz's calendar value; if it excludes no days, drop the C and use the quartz dialect",
}


class FieldParser:
    """Reads the fields of one expression, which errors quote, as Debian's cron does."""

    modulo = False

    def __init__(self, expression: str) -> None:
        self._expression = expression

    def parse(self, field: Field, text: str) -> Values:
        return frozenset(value for term in text.upper().split(",") for value in self._term(field, term))

    def _term(self, field: Field, term: str) -> Iterable[int | str]:
        for pattern, reason in _FOREIGN.items():
            if re.fullmatch(pattern, term):
                raise self._error(field.name, quote(term), reason)
        if extension := self._extension(field, term):
            return [extension]
        match = _RANGE.fullmatch(term)
        if not match:
            rule = f"is not a value, a range or a step; write it as in {field.low}, 1-5, */2 or 1,3"
            raise self._error(field.name, quote(term), rule)
        step = int(match["step"] or 1)
        if step == 0:
            raise self._error(field.name, quote(term), "has a step of 0; leave it out, or use 1 or more")
        first, last = self._ends(field, match["first"], match["last"])
        if match["first"] and not (match["last"] or match["step"]):
            last = first
        values = _stepped(field, first, last, step, self.modulo)
        if not values:
            rule = f"has no value divisible by {step}, as the modulo dialect asks; use a smaller step"
            raise self._error(field.name, quote(term), rule)
        return values

    def _ends(self, field: Field, first: str | None, last: str | None) -> tuple[int, int]:
        """Where a range starts and stops. An end that is not written is the field's own."""
        return (
            self._value(field, first) if first else field.low,
            self._value(field, last) if last else field.high,
        )

    def _extension(self, field: Field, term: str) -> str | None:
        if field is MONTHDAY:
            if match := re.fullmatch(r"L(?:-(\d+))?(W?)", term):
                back = self._value(Field("offset from L", 0, 30), match[1] or "0")
                return f"L-{back}{match[2]}" if back else f"L{match[2]}"
            if match := re.fullmatch(r"(\d+)W", term):
                return f"{self._value(field, match[1])}W"
        if field is WEEKDAY:
            if term == "L":
                rule = "is Quartz's name for Saturday; write SAT, or FRIL for a month's last Friday"
                raise self._error(field.name, '"L"', rule)
            if match := re.fullmatch(r"(\w+)L", term):
                return f"{self._value(field, match[1]) % 7}L"
            if match := re.fullmatch(r"(\w+)#(\w+)", term):
                return f"{self._value(field, match[1]) % 7}#{self._value(Field('week', 1, 5), match[2])}"
        return None

    def _value(self, field: Field, word: str) -> int:
        limits = f"{field.low}-{field.high}"
        if re.fullmatch(r"\d{1,9}", word):
            if not field.low <= int(word) <= field.high:
                raise self._error(field.name, str(int(word)), f"is outside {limits}")
            return int(word)
        for value, name in enumerate(field.names, field.low):
            if len(word) >= 3 and name.startswith(word):
                return value
        names = f" or a name in {field.names[0][:3]}-{field.names[-1][:3]}" if field.names else ""
        raise self._error(field.name, quote(word), f"is not understood; write a number in {limits}{names}")

    def _error(self, name: str, value: str, rule: str) -> RecurrenceError:
        return RecurrenceError(f"{name} {value} in {quote(self._expression)} {rule}")


def _stepped(field: Field, first: int, last: int, step: int, modulo: bool) -> set[int]:
    """The values of `first-last/step`, which wraps around when `last` is the smaller."""
    values = list(range(first, last + 1))
    if last < first:
        values = [*range(first, field.low + field.size), *range(field.low, last + 1)]
    kept = [value for value in values if value % step == 0] if modulo else values[::step]
    return {value % 7 for value in kept} if field is WEEKDAY else set(kept)


def spell_listed(values: Set[int | str]) -> str:
    """The values as numbers and ranges, then extensions: "1-5,9,L"."""
    numbers = sorted(value for value in values if isinstance(value, int))
    terms: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        terms += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(terms + sorted(value for value in values if isinstance(value, str)))


def spell_weekdays(values: Values) -> str:
    """Weekdays by name, which every dialect reads alike: "MON-WED,FRI#2"."""
    return re.sub(r"(?<!#)\d", lambda digit: WEEKDAY.names[int(digit[0])][:3], spell_listed(values))


def spell_starred(field: Field, values: Values, modulo: bool) -> str:
    """A spelling that starts with a star, such as "*/15" or "*/20,5". Empty if there is none."""
    for step in range(1, field.size + 1):
        stepped = _stepped(field, field.low, field.high, step, modulo)
        if stepped <= values:
            return f"{'*' if step == 1 else f'*/{step}'},{spell_listed(values - stepped)}".rstrip(",")
    return ""


def spell(field: Field, values: Values, modulo: bool) -> str:
    """The values in the spelling that reads best."""
    starred = spell_starred(field, values, modulo) if len(values) > 2 else ""
    return starred if starred and "," not in starred else spell_listed(values)
