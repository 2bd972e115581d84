"""Which fields a cron expression has, and whose they are."""

import re

from .errors import RecurrenceError, quote

_MACROS = {
    "@every_second": "* * * * * *",
    "@every_minute": "* * * * *",
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * sun",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELD_START = re.compile(
    r"[*?\d]|/\d+(,|$)|[LH]\b|(SUN|MON|TUES?|WED(NES)?|THU(RS?)?|FRI|SAT(UR)?)(DAY)?L?\b(?!\.)"
)
_SECONDS_FIRST = {"quartz": "Quartz", "spring": "Spring"}


def split_fields(expression: str, dialect: str | None) -> tuple[list[str], str]:
    """Five fields, six with seconds first, or seven with a year last, and the dialect to read them in."""
    if expression.startswith("@"):
        words = _expand_macro(expression).split()
        return (["0", *words][-6:] if dialect in _SECONDS_FIRST else words), dialect or "debian"
    if re.match(r"cron ?\(", expression, re.IGNORECASE):
        return ["0", *_aws_fields(expression)], "quartz"
    words = expression.split()
    _refuse_stray_text(expression, words)
    dialect = dialect or ("quartz" if len(words) == 7 else "debian")
    if len(words) == 6:
        _refuse_a_sixth_field_of_years(expression, words)
    _check_count(expression, len(words), dialect)
    if dialect in _SECONDS_FIRST and "?" in "".join([*words[:3], words[4]]):
        raise RecurrenceError(
            f'{quote(expression)} has a "?" outside its day fields, which {_SECONDS_FIRST[dialect]} does not '
            'allow; check that seconds come first, and write an expression from AWS inside "cron(...)"'
        )
    return words, dialect


def _expand_macro(expression: str) -> str:
    name, _, rest = expression.partition(" ")
    if name.lower() == "@reboot":
        raise RecurrenceError('"@reboot" names no time, so it is not a recurrence; run that work at start-up')
    if name.lower() not in _MACROS:
        raise RecurrenceError(f"macro {quote(name)} is unknown; use one of {', '.join(_MACROS)}")
    if rest:
        raise _crontab_line(expression, rest)
    return _MACROS[name.lower()]


def _aws_fields(expression: str) -> list[str]:
    words = expression.partition("(")[2].removesuffix(")").split()
    if len(words) != 6 or not expression.endswith(")"):
        raise RecurrenceError(
            f"{quote(expression)} needs AWS's 6 fields between its brackets: minute, hour, day of month, "
            'month, day of week and year; write it as in "cron(0 9 ? * MON-FRI *)"'
        )
    return words


def _refuse_stray_text(expression: str, words: list[str]) -> None:
    if loose := re.search(r"^#|[,/-] | ,|,$", " ".join(words[:6])):
        raise RecurrenceError(
            f'{quote(expression)} has a "{loose[0].strip()}" that joins nothing; spaces separate fields, '
            "so write them as in 1,15 or 1-5/2, and leave out comments"
        )
    for index in range(5, len(words)):
        if not _FIELD_START.match(words[index].upper()):
            raise _crontab_line(expression, " ".join(words[index:]))


def _refuse_a_sixth_field_of_years(expression: str, words: list[str]) -> None:
    """AWS's six fields run from minute to year, and have a "?" where ours have the hour or the month."""
    marked = words.count("?") == 1 and "?" in (words[2], words[4])
    dated = re.match(r"[12]\d{3}", words[5])
    if marked and (dated or (words[5] == "*" and words[:2] != ["*", "*"])):
        raise RecurrenceError(
            f"{quote(expression)} ends in a year field, as in AWS, whose weekdays have other numbers; "
            f"write {quote(f'cron({expression})')}"
        )
    if dated:
        raise RecurrenceError(
            f"{quote(expression)} ends in a year field, which must be the seventh; begin with seconds, "
            "and write weekdays as names, because seven fields count Sunday as 1"
        )


def _check_count(expression: str, count: int, dialect: str) -> None:
    if count == 7 and dialect != "quartz":
        raise RecurrenceError(
            f"{quote(expression)} ends in a year field, as in Quartz, which the {dialect} dialect lacks; "
            'if it comes from Quartz, where Sunday is 1, use the dialect "quartz"'
        )
    if dialect in _SECONDS_FIRST and count not in (6, 7):
        raise RecurrenceError(
            f"{quote(expression)} has {count} fields, and {_SECONDS_FIRST[dialect]} needs 6, from second to "
            'day of week; for a crontab\'s 5 fields, use "debian" or "modulo" as the dialect'
        )
    if count not in (5, 6, 7):
        raise RecurrenceError(
            f"cron expression {quote(expression)} needs 5 fields, not {count}; write minute, hour, "
            "day of month, month and day of week, or 6 fields with seconds first"
        )


def _crontab_line(expression: str, command: str) -> RecurrenceError:
    return RecurrenceError(
        f"{quote(expression)} looks like a crontab line: {quote(command)} is not a day of the week "
        'or a zone; leave out the command, or give a zone by its IANA name, such as "Europe/London"'
    )
