"""Other people's text, made safe to store and to show. It takes linear time."""

import logging
import re
from collections.abc import Callable

_USER = re.compile(r"://[^:/]*:")
_SETTING = re.compile(r"(?i)(password=)(?:'[^']*'|[^\s&]+)")


def gist(traceback: str) -> str:
    """The line that names the error: the first after the last frame. Its message may go on for many."""
    lines = traceback.rpartition('\n  File "')[2].strip("\n").splitlines() or [""]
    after_a_frame = lines[1:] if '\n  File "' in traceback else []
    return next((line for line in after_a_frame if line[:1].strip()), lines[-1])


def shortened(traceback: str, most: int) -> str:
    """It keeps the beginning, which says what failed, and the end, which says why."""
    half = most // 2
    return f"{traceback[:half]}\n...\n{traceback[-half:]}" if len(traceback) > most else traceback


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Text without its passwords, and with terminal controls and invisible characters spelt out."""
    text = without_passwords(text)
    unsafe = (char for char in set(text) if not (char.isprintable() or (keep_lines and char == "\n")))
    return text.translate({ord(char): ascii(char)[1:-1] for char in unsafe})


def shown_error(error: BaseException) -> str:
    """Its repr, which is the application's code and may itself raise."""
    try:
        return printable(repr(error))
    except Exception:
        return type(error).__qualname__


def without_passwords(text: str) -> str:
    """For text that is escaped in another way, as JSON is."""
    return _SETTING.sub(r"\1***", re.sub(r"\S+", _mask_url, text))


def masked(value: object, other: Callable[[object], object], depth: int = 20) -> object:
    """Dicts and lists without their passwords. `other` is given any value but those and text."""
    if isinstance(value, str):
        return without_passwords(value)
    if not isinstance(value, dict | list | tuple):
        return other(value)
    if not depth:
        return "..."
    if not isinstance(value, dict):
        return [masked(each, other, depth - 1) for each in value]
    named = ((without_passwords(str(key)), each) for key, each in value.items())
    return {
        key: "***" if key.lower().endswith("password") else masked(each, other, depth - 1)
        for key, each in named
    }


def mask_record(record: logging.LogRecord) -> bool:
    """A logger's filter, since the handlers may be the application's own. The exception itself stays."""
    if (shown := printable(message := record.getMessage())) != message:
        record.msg, record.args = shown, ()
    if record.exc_info:
        record.exc_text = printable(logging.Formatter().formatException(record.exc_info), keep_lines=True)
    return True


def _mask_url(word: re.Match[str]) -> str:
    # A password that was not percent-encoded may hold anything, so it runs to the word's last "@".
    before, _, host = word[0].rpartition("@")
    user = _USER.search(before)
    return f"{before[: user.end()]}***@{host}" if user else word[0]
