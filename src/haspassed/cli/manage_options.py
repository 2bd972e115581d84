"""What the verbs of `manage` read from their command line."""

import re

import click

from haspassed.cli.loading import load_subscriber
from haspassed.cli.options import TYPED_ONLY
from haspassed.recurrence import FIRST_INSTANT, RecurrenceError, parse_duration, parse_instant, to_seconds
from haspassed.subscriber.subscriber import Subscriber

yes_option = click.option("--yes", is_flag=True, help="Do not ask.", **TYPED_ONLY)


def the_subscriber() -> Subscriber:
    """Not loaded by the group, so that a verb's --help imports nothing."""
    group = click.get_current_context().parent
    assert group
    return load_subscriber(group.params["app"])


def read_time(flag: str, text: str, zone: str, now: int) -> int:
    """An ISO 8601 time, on the zone's wall clock if it has no offset; "now"; or a duration ago."""
    words = " ".join(text.lower().split())
    if words == "now":
        return now
    try:
        if re.match(r"\d{4}-|\d{8}($|[t ]\d)", words):
            return to_seconds(parse_instant(text, zone))
        if re.fullmatch(r"\d[\w ,]*[a-z]", words):  # not "09:30:00", which is no duration here
            return max(FIRST_INSTANT, now - int(parse_duration(words.removesuffix(" ago")).total_seconds()))
    except RecurrenceError as error:
        raise ValueError(f"{flag}: {error}") from None
    raise ValueError(
        f"{flag} {text!r} is not a time: "
        'write "2027-03-28", "2027-03-28T09:00", "now", or "3d" for that long ago'
    )
