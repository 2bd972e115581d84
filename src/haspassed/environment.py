"""The broker's URL, from a variable or from a mounted secret."""

import os
from pathlib import Path

BROKER, BROKER_FILE = "HASPASSED_BROKER", "HASPASSED_BROKER_FILE"
_LONGEST = 10_000


def broker_url() -> str | None:
    """No message quotes what the file holds, nor a path that looks like a URL."""
    url, path = os.environ.get(BROKER), os.environ.get(BROKER_FILE, "").strip()
    if not path:
        return url or None
    if url:
        raise ValueError(f"{BROKER} and {BROKER_FILE} are both set: unset one of them")
    if "://" in path or "@" in path:
        raise ValueError(f"{BROKER_FILE} takes the path of a file: put a URL in {BROKER}")
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            words = file.read(_LONGEST + 1).strip().splitlines()
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", "it is not text in UTF-8")
        raise ValueError(f"{BROKER_FILE} names {path!r}, which cannot be read: {why}") from None
    if len(words) != 1 or len(words[0]) > _LONGEST:
        raise ValueError(f"{BROKER_FILE} names {path!r}, which must hold one line with the broker's URL")
    return words[0]
