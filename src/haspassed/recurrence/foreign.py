"""Schedules of tools that are not read, refused by name and with the same schedule in a form that is."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from .cron import parse_cron
from .errors import RecurrenceError, quote

_SYSTEMD_WORDS = {
    "minutely": "minute",
    "hourly": "hour",
    "daily": "day",
    "weekly": "week",
    "monthly": "month",
    "quarterly": "quarter",
    "yearly": "year",
    "annually": "year",
}
_WEEKDAYS = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?(?:\.\.|[,-])?)++"
_PART = r"[*\d][\d.,/]*+"
_ZONE = r"(?P<zone> [a-z][\w/+-]*)?"
_SYSTEMD = (
    rf"(?: (?P<weekdays>{_WEEKDAYS}))?"
    rf"(?: (?:(?P<year>{_PART})-)?(?P<month>{_PART})(?P<joint>[-~])(?P<day>{_PART}))?"
    rf"(?: (?P<hour>{_PART}):(?P<minute>{_PART})(?::(?P<second>{_PART}))?)?{_ZONE}"
)
_ISO_FREQUENCIES = {
    "PY": "YEARLY",
    "PM": "MONTHLY",
    "PW": "WEEKLY",
    "PD": "DAILY",
    "PTH": "HOURLY",
    "PTM": "MINUTELY",
    "PTS": "SECONDLY",
}
_HASH = r"(?<![^,])H(?:\((\d+)-(\d+)\))?(/\d+)?(?![^,])"


def refuse_foreign(text: str) -> None:
    """Raises if the text, which has single spaces, is systemd's, ISO 8601's or Jenkins's."""
    if advice := _systemd(text):
        raise RecurrenceError(f"{quote(text)} is systemd's OnCalendar, which is not supported; {advice}")
    if advice := _iso(text.upper()):
        raise RecurrenceError(f"{quote(text)} is an ISO 8601 interval, which is not supported; {advice}")
    if advice := _jenkins(text.split()):
        raise RecurrenceError(
            f"{quote(text)} has Jenkins's H, which hashes a job's name; choose the values yourself{advice}"
        )


def _systemd(text: str) -> str | None:
    value = re.sub(r"^OnCalendar ?= ?", "", text, flags=re.IGNORECASE)
    word, space, zone = value.partition(" ")
    if re.fullmatch(_ZONE, space + zone, re.IGNORECASE) and zone.lower() != "at":
        if word.lower() in _SYSTEMD_WORDS:
            return f"write a unit, {quote(_SYSTEMD_WORDS[word.lower()] + space + zone)}"
        if word.lower() == "semiannually":
            return f"write {quote(f'0 0 1 1,7 *{space}{zone}')}"
    advice = "write cron, with CRON_DIALECT=spring and seconds first if both date and weekday must match"
    match = re.fullmatch(_SYSTEMD, f" {value}", re.IGNORECASE)
    if not match or not (match["weekdays"] or match["day"] or match["hour"]):
        return advice if value != text else None
    parts = {name: part.replace("..", "-").rstrip(",") for name, part in match.groupdict("").items()}
    times = [parts[name] or "0" for name in ("second", "minute", "hour")]
    day, month, weekdays, year = (parts[name] or "*" for name in ("day", "month", "weekdays", "year"))
    if parts["joint"] == "~":
        if not re.fullmatch(r"0?[1-9]|[12]\d", day):
            return f'{advice}, and a month\'s last Friday as "FRIL"'
        day = f"L-{int(day) - 1}".removesuffix("-0")
    cron = _as_cron([*times, day, month, weekdays, *([] if year == "*" else [year])])
    return f"write {quote(cron + parts['zone'], 160)}" if cron else advice


def _jenkins(words: list[str]) -> str | None:
    fields = [word.upper() for word in words[:5]]
    if len(fields) < 5 or not any(re.search(_HASH, field) for field in fields):
        return None
    if not re.fullmatch(_ZONE, "".join(f" {word}" for word in words[5:]), re.IGNORECASE):
        return None

    def choose(field: str, low: str) -> str:
        def value(found: re.Match[str]) -> str:
            first, last, step = found.groups()
            return f"{f'{first}-{last}' if first else '*'}{step}" if step else first or low

        return re.sub(_HASH, value, field)

    *others, weekdays = map(choose, fields, "00110")
    # Dialects start "*/2" on different weekdays, and agree on "0/2".
    cron = _as_cron(["0", *others, weekdays.replace("*/", "0/")])
    return f", as in {quote(' '.join([cron, *words[5:]]), 160)}" if cron else ", in place of each H"


def _as_cron(words: list[str]) -> str | None:
    """The plainest declaration for six or seven fields that must all match, if there is one."""
    both = "*" not in (words[3], words[5])
    if len(words) == 6 and not both and not words[0].strip("0"):
        words = words[1:]
    with suppress(RecurrenceError):
        parse_cron(" ".join(words), "spring" if both else None)
        return " ".join(["CRON_DIALECT=spring", *words] if both else words)
    return None


def _iso(text: str) -> str | None:
    if not re.fullmatch(r"R(-1|\d*)/(P|\d{4})\S*|PT?\d[\dYMWDTHS.,]*", text):
        return None
    if match := re.fullmatch(r"R(?:-1|([1-9]\d{0,8}))?/([^/]+)/(PT?)([1-9]\d{0,8})([YMWDHS])", text):
        count, begins, prefix, interval, unit = match.groups()
        with suppress(KeyError, ValueError, OverflowError):
            frequency, start = _ISO_FREQUENCIES[prefix + unit], datetime.fromisoformat(begins)
            # An RRULE skips a month that lacks its day, and an offset may move that day.
            if frequency not in ("MONTHLY", "YEARLY") or (start.day <= 28 and not start.utcoffset()):
                stamp = (
                    f"{start.astimezone(UTC):%Y%m%dT%H%M%SZ}" if start.tzinfo else f"{start:%Y%m%dT%H%M%S}"
                )
                rule = f"FREQ={frequency};INTERVAL={interval}{f';COUNT={count}' if count else ''}"
                return f'write "DTSTART:{stamp} RRULE:{rule}"'
    return (
        "write its start as DTSTART, and its period as an RRULE's FREQ and INTERVAL, with COUNT if it ends; "
        "such a rule skips a month that lacks its day, and BYMONTHDAY=-1 is a month's last"
    )
