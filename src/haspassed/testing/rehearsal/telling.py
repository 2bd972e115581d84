"""Telling a developer what changed an outcome, and what usually repairs it."""

from collections.abc import Mapping, Sequence, Set
from difflib import unified_diff
from itertools import islice, zip_longest
from pprint import pformat
from textwrap import fill, indent
from typing import NamedTuple

from haspassed.masking import printable, shortened, shown_error
from haspassed.recurrence import format_instant
from haspassed.testing.history import Ran
from haspassed.testing.rehearsal.troubles import Call, CalmDay, LateEvents, Mishap, Outage, Trouble

_WIDTH = 100
_SHORT = 8  # lines of an outcome that is shown whole
_DIFFERENCES = 12
_HEADINGS = "--", "++", "@@"

_MISHAPS = {
    "crash": "crashed after its handler had returned and before its commit, so it ran again",
    "failure": "failed once, and was tried again after the other work that was due",
    "slow": "was slow, and other work overtook it",
}


class Lived(NamedTuple):
    """One run of a story."""

    outcome: object
    error: Exception | None  # that the story raised, in place of an outcome
    history: Sequence[Ran]
    keys: Mapping[Call, str | None]
    day: CalmDay
    put_off: Set[object]  # by a Retry, `Later` or `during=`, past the end of a call that moved time

    def differs_from(self, calm: "Lived") -> bool:
        return self.error is not None or bool(self.outcome != calm.outcome)


def not_repeatable(first: Lived, second: Lived) -> str:
    advice = (
        "At its start the story must reset all that it reads: its lists, its fakes and its own tables. "
        "The outcome must hold no random id and no time of the host's: handlers get the time from now()."
    )
    lines = ["two calm runs of the story have different outcomes, so there is nothing to compare with.", ""]
    return "\n".join([*lines, *_outcomes(first, second, "First", "Second"), "", fill(advice, _WIDTH)])


def what_changed(troubles: Sequence[Trouble], calm: Lived, changed: Lived, seed: int, run: int) -> str:
    lines = [f"the outcome changes with {'these troubles' if troubles[1:] else 'this trouble'}:"]
    lines += [f"  - {_in_words(each, changed)}" for each in troubles]
    lines += ["", *_outcomes(calm, changed, "Calm", "Troubled"), ""]
    pairs = enumerate(zip_longest(calm.history, changed.history))
    if (parting := next((place for place, (one, other) in pairs if one != other), None)) is None:
        lines.append("The same handlers ran in the same order.")
    else:
        lines.append(f"The two histories part at their entry {parting + 1}:")
        for title, history in ("calm:", calm.history), ("troubled:", changed.history):
            shown = [str(each) for each in history[parting : parting + 2]] or ["nothing more ran"]
            lines += [f"  {each:<9} {line}" for each, line in zip((title, ""), shown, strict=False)]
    remedy = fill(
        f"The usual remedy: {_remedy(troubles, changed.day, has_parted=parting is not None)}", _WIDTH
    )
    return "\n".join([*lines, "", remedy, "", f"This was run {run} of seed={seed}."])


def _in_words(trouble: Trouble, lived: Lived) -> str:
    if isinstance(trouble, Mishap):
        call, key = trouble.call, lived.keys.get(trouble.call)
        what = f"{call.subscriber}/{call.handler}" + ("" if key is None else f" for {key!r}")
        return printable(f"{what}, due at {format_instant(call.due)}, {_MISHAPS[trouble.kind]}")
    if isinstance(trouble, Outage):
        who = "all services were" if trouble.subscribers[1:] else f"{trouble.subscribers[0]} was"
        return f"{who} down from {format_instant(trouble.start)} until {format_instant(trouble.end)}"
    if isinstance(trouble, LateEvents):
        return f"the events of {trouble.publisher} came after all other work of their instant"
    return "every tick and event came twice"


def _outcomes(one: Lived, other: Lived, *titles: str) -> list[str]:
    """Long ones are cut short, and followed by their differences."""
    texts = [
        printable(pformat(each.outcome, width=_WIDTH, sort_dicts=False), keep_lines=True)
        if each.error is None
        else f"the story raised {shortened(shown_error(each.error), 500)}"
        for each in (one, other)
    ]
    lines, split = list[str](), [text.splitlines() for text in texts]
    for title, own in zip(titles, split, strict=True):
        more = [f"... and {len(own) - _SHORT:,} more lines"] if own[_SHORT:] else []
        lines += [f"{title} outcome:", indent("\n".join(own[:_SHORT] + more), "  ")]
    if other.error is None and any(own[_SHORT:] for own in split):
        differences = (
            line for line in unified_diff(split[0], split[1], n=0, lineterm="") if line[:2] not in _HEADINGS
        )
        lines += [f"Only in the {titles[0].lower()} (-) or the {titles[1].lower()} (+) outcome:"]
        lines += [f"  {line}" for line in islice(differences, _DIFFERENCES)]
    return lines


def _remedy(troubles: Sequence[Trouble], day: CalmDay, *, has_parted: bool) -> str:
    mishaps = [each for each in troubles if isinstance(each, Mishap)]
    outages = [each for each in troubles if isinstance(each, Outage)]
    if mishaps and not outages and all(each.kind == "crash" for each in mishaps):
        return (
            "a handler can run twice. Give another system due.idempotency_key, event.idempotency_key or "
            "tick.id, with nothing added that changes between attempts. Write your own state through db, "
            "and not in memory. If it ran twice and did no harm, later work has overtaken it: see after=."
        )
    if mishaps:
        return (
            f"later work has overtaken {mishaps[0].call.handler!r}. If both concern one customer or order, "
            "give them one key, or publish the event with that key as its subject=. Otherwise declare the "
            f"later handler with after=, and name the countdown, or the subscriber that the work comes from. "
            "If what was overtaken is a close or a report, have it choose its rows by their dates."
        )
    if outages and has_parted and len(outages[0].subscribers) < len(day.subscribers):
        name = outages[0].subscribers[0]
        return f"the other services went on without {name}. Give the handler that needs it after={name!r}."
    if outages:
        return (
            "a handler goes by the time at which it runs. Use the subscriber's now(), due.at or tick.end, "
            "and not datetime.now() or now(actual=True). A Retry's delays, Later, during= and "
            'missed="latest" also follow the actual time, so leave their dates out of the outcome.'
        )
    return "work of one instant has no fixed order between services. Sort the outcome, or use two instants."
