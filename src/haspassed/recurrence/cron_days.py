"""Which days a cron expression's three date fields select."""

from calendar import SATURDAY, SUNDAY, isleap, monthrange
from functools import cache, lru_cache

from .cron_fields import Values
from .readings import YEARS, both, each_year


@lru_cache(maxsize=64)
def cron_days(monthdays: Values, months: Values, weekdays: Values, either: bool) -> bytes:
    """One byte a day. With `either`, a day needs to match only one of the two day fields."""

    @cache
    def month_days(first_weekday: int, length: int) -> bytes:
        by_date = {_monthday(value, first_weekday, length) for value in monthdays}
        by_weekday = {day for value in weekdays for day in _weekdays(value, first_weekday, length)}
        chosen = by_date | by_weekday if either else by_date & by_weekday
        return bytes([day in chosen for day in range(1, length + 1)])

    def year_days(year: int) -> bytes:
        shapes = {month: monthrange(year, month) for month in range(1, 13)}
        return b"".join(
            month_days(*shape) if month in months else bytes(shape[1]) for month, shape in shapes.items()
        )

    return each_year(year_days)


def in_years(days: bytes, years: Values) -> bytes:
    """Those of the days that are in these years."""
    return both(days, b"".join(bytes([year in years]) * (365 + isleap(year)) for year in YEARS))


def _monthday(value: int | str, first_weekday: int, length: int) -> int:
    """The day that a value names, which is outside 1 to `length` in a month that lacks it."""
    if isinstance(value, int):
        return value
    name = value.removesuffix("W")
    day = length - int(name[2:] or 0) if name.startswith("L") else int(name)
    if value.endswith("W") and 1 <= day <= length:
        # The nearest weekday, without leaving the month.
        falls_on = (first_weekday + day - 1) % 7
        if falls_on == SATURDAY:
            return day - 1 if day > 1 else day + 2
        if falls_on == SUNDAY:
            return day + 1 if day < length else day - 2
    return day


def _weekdays(value: int | str, first_weekday: int, length: int) -> range:
    """The days that a value names. Cron counts weekdays from Sunday, and `calendar` from Monday."""
    text = str(value)
    days = range((int(text[0]) - 1 - first_weekday) % 7 + 1, length + 1, 7)
    if text.endswith("L"):
        return days[-1:]
    if "#" in text:
        return days[int(text[2]) - 1 : int(text[2])]
    return days
