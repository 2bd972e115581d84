"""The one error that this package raises for bad input."""


class RecurrenceError(ValueError):
    """A declaration, zone, duration or instant that is refused. The message gives the rule and the fix."""


def quote(value: str, most: int = 80) -> str:
    """A value as an error shows it: on one short line, with invisible characters spelled out."""
    shown = value if len(value) <= most else value[: most - 3] + "..."
    return '"' + "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown) + '"'
