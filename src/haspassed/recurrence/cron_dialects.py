"""Where other dialects read a field differently from Debian's cron. Sunday is 0 in all that they return."""

import re
from collections.abc import Iterable

from .cron_fields import MONTH, WEEKDAY, YEAR, Field, FieldParser
from .errors import quote

_QUARTZ_WEEKDAY = Field("day of week", 1, 7, WEEKDAY.names)
_SATURDAY = 6


class _Modulo(FieldParser):
    modulo = True


class _Quartz(FieldParser):
    """Weekdays run from 1, Sunday, to 7."""

    def _term(self, field: Field, term: str) -> Iterable[int | str]:
        if field is WEEKDAY and term == "L":
            return [_SATURDAY]
        if field in (MONTH, WEEKDAY) and re.fullmatch(r"[A-Z]{3}[\w-]*/\d+", term):
            rule = "has a step after a name, which Quartz ignores; leave it out, or list the names you mean"
            raise self._error(field.name, quote(term), rule)
        term = re.sub("^/", "*/", term)
        # Schedule builders write "0/0" for a value that does not repeat.
        return super()._term(field, re.sub(r"^(\d+|\*)/0+$", r"\1", term))

    def _ends(self, field: Field, first: str | None, last: str | None) -> tuple[int, int]:
        low, high = super()._ends(field, first, last)
        if field is YEAR and high < low:
            raise self._error(field.name, f"{low}-{high}", "runs backwards; write the earlier year first")
        return (low, _SATURDAY) if field is WEEKDAY and not last else (low, high)

    def _value(self, field: Field, word: str) -> int:
        return super()._value(_QUARTZ_WEEKDAY, word) - 1 if field is WEEKDAY else super()._value(field, word)


class _Spring(FieldParser):
    """The week runs from Monday to Sunday, so "*/2" starts on Monday. A range may still start on Sunday."""

    def _ends(self, field: Field, first: str | None, last: str | None) -> tuple[int, int]:
        low, high = super()._ends(field, first, last)
        if field is not WEEKDAY:
            return low, high
        return (low % 7 if last else low) if first else 1, high

    def _value(self, field: Field, word: str) -> int:
        value = super()._value(field, word)
        return 7 if field is WEEKDAY and value == 0 and word.isalpha() else value


DIALECTS: dict[str, type[FieldParser]] = {
    "debian": FieldParser,
    "modulo": _Modulo,
    "quartz": _Quartz,
    "spring": _Spring,
}
