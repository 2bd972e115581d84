"""Text as people type, paste and save it."""

from .errors import RecurrenceError, quote

MAX_LENGTH = 10_000


def clean(text: str, what: str) -> str:
    """The text without a byte-order mark or surrounding white space."""
    if not isinstance(text, str):
        raise TypeError(f"a {what} must be a str, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise RecurrenceError(
            f"{what} {quote(text)} has {len(text)} characters; shorten it to at most {MAX_LENGTH}"
        )
    text = text.replace("\ufeff", "").strip()
    # Look-alikes, such as a typographic dash or another script's digits, would give a baffling error later.
    for char in text:
        if not (" " <= char <= "~" or char.isspace()):
            raise RecurrenceError(
                f"{what} {quote(text)} has the character {quote(char)} (U+{ord(char):04X}); "
                "retype it in plain ASCII"
            )
    return text
