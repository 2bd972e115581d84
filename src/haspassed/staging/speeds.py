"""Parsing and formatting speeds. A speed is simulated seconds per real second."""

import re

from haspassed.recurrence import parse_duration

FASTEST = 366 * 86400
_FIX = 'write "1x" for real speed, "60x", "1d/1m" for a day each minute, or "0" to stand still'


def parse_speed(text: str) -> float:
    words = text.strip().lower()
    simulated, slash, real = (part.strip() for part in words.partition("/"))
    if found := re.fullmatch(r"(\d{1,12}(?:\.\d{1,12})?) ?[x\u00d7]?", words):
        speed = float(found[1])
    elif slash:
        try:
            lengths = parse_duration(simulated), parse_duration(f"1{real}" if real.isalpha() else real)
            speed = lengths[0] / lengths[1]
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"speed {text[:40]!r} is not one length of time for another: {_FIX}") from None
    else:
        raise ValueError(f"speed {text[:40]!r} is not understood: {_FIX}")
    if speed > FASTEST:
        raise ValueError(
            f"speed {text[:40]!r} is more than a year each second: jump with `haspassed advance`"
        )
    return speed


def format_speed(speed: float) -> str:
    return f"{speed:.10g}x" if speed else "0"
