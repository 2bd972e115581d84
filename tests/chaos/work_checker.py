"""Judges what the subscriber's handlers did: how often, in which order, and beside what."""

from collections import Counter, defaultdict
from itertools import combinations, pairwise, product

from tests.chaos.expected import (
    AS_DECLARED,
    DEADLY,
    EVENTS,
    RACED,
    WITHOUT_DB,
    Violation,
    piece_of,
    scheduled,
)

DEATHS_BEFORE_A_FAILURE = 3
# The most that passes between a claim and its call, or a call and its commit, on a busy machine.
MOMENT = 3
LONGEST_TRANSACTION = 5  # of the application's, from its row to its commit


def check_work(record):
    visits = defaultdict(list)
    for visit in sorted(record.visits, key=lambda visit: visit.began):
        visits[piece_of(visit)].append(visit)
    allowed, owed = scheduled(record)
    return [
        *_effects_happen_once(record, allowed, owed),
        *_calls_happen_at_least_once(record, visits, allowed, owed),
        *_each_key_is_in_order(record, visits, allowed),
        *_no_key_runs_twice_at_once(record),
        *_races_have_one_winner(record, visits),
        *_committed_events_have_one_effect(record),
        *_a_subjects_events_are_in_order(record),
        *_a_shared_outage_changes_no_outcome(record),
        *_a_deadly_key_is_contained(record, visits),
    ]


def _effects_happen_once(record, allowed, owed):
    done = Counter(piece_of(effect) for effect in record.effects if effect.handler not in (*RACED, EVENTS))
    for piece in sorted(owed - set(done)):
        if piece.handler not in WITHOUT_DB:
            yield Violation("missing effect", str(piece))
    for piece, times in done.items():
        if piece not in allowed:
            yield Violation("stray effect", str(piece))
        elif times > 1:
            yield Violation("doubled effect", f"{piece}, {times} times")


def _calls_happen_at_least_once(record, visits, allowed, owed):
    for piece in sorted(owed):
        if piece.handler in WITHOUT_DB and not any(visit.finished for visit in visits.get(piece, ())):
            yield Violation("missing call", str(piece))
    for piece, calls in visits.items():
        if piece not in allowed and piece.handler not in (*RACED, *DEADLY, EVENTS):
            yield Violation("stray call", str(piece))
        elif piece.handler in WITHOUT_DB and not _was_started_again_for(record, piece, calls):
            for first, again in pairwise(calls):
                harmed = _spells(record, first.source, first.began, again.began)
                if not harmed and not _was_cut_off(record, again):
                    yield Violation("needless repeat", f"{piece}, though {first.source} came to no harm")


def _was_started_again_for(record, piece, calls):
    """A start that was held up can name an instant at which the key has repeated meanwhile."""
    starts = [row for row in record.effects if (row.handler, row.key) == (piece.handler, piece.key)]
    return (
        len(calls) == 2
        and [row.verb for row in starts] == ["repeat", "start"]
        and (starts[1].instant == piece.instant <= starts[1].written)
    )


def _each_key_is_in_order(record, visits, allowed):
    """Even a piece that fails is over before the next of its key, or of its tick handler, is called."""
    written = {piece_of(effect): effect.written for effect in reversed(record.effects)}
    lines = defaultdict(list)
    for piece in sorted(allowed, key=_place):
        if piece in visits:
            lines[piece.key or piece.handler].append(piece)
    for line in lines.values():
        for earlier, later in combinations(line, 2) if line[0].key else pairwise(line):
            calls, began = visits[earlier], visits[later][0].began
            if earlier.handler in WITHOUT_DB:
                over = any(call.finished and call.ended <= began for call in calls) and all(
                    call.began <= began or _was_cut_off(record, call) for call in calls
                )
            else:
                over = written.get(earlier, began + 1) <= began
            if not over:
                yield Violation("out of order", f"{later} began before {earlier} was over")


def _place(piece):
    return piece.instant, AS_DECLARED.index(piece.handler) if piece.handler in AS_DECLARED else 0


def _no_key_runs_twice_at_once(record):
    latest = {}
    for visit in sorted(record.visits, key=lambda visit: visit.began):
        if _was_cut_off(record, visit):
            continue
        before = latest.get(visit.key or visit.handler)
        if before and visit.began < _end(record, before):
            yield Violation("two at once", f"{piece_of(before)} and {piece_of(visit)}")
        latest[visit.key or visit.handler] = visit


def _races_have_one_winner(record, visits):
    """Calls and runs with `db` lock the key before they write their row, so the rows are in true order."""
    pending, ended = {}, defaultdict(list)  # by countdown and key
    kept = {}  # the repeats that were due when a key was started again, which still happen
    for row in record.effects:
        if row.handler not in RACED:
            continue
        start = pending.pop(named := (row.handler, row.key), None)
        if row.verb != "run":
            is_kept = start and (start.verb, row.verb) == ("repeat", "start")
            kept[named] = set(range(start.instant, int(row.written) + 1)) if is_kept else set()
            ended[named] += [(start, row.written)] if start else []
        if row.verb in ("start", "repeat"):
            pending[named] = row
        elif row.verb == "run" and not (start and _is_its_next(start, row)):
            if row.instant not in kept.get(named, ()):
                yield Violation(
                    "lost race", f"{piece_of(row)} ran, though it was cancelled, restarted or done"
                )
            kept.get(named, set()).discard(row.instant)
            if start:
                pending[named] = start
        elif row.verb == "run" and start.verb == "repeat":
            pending[named] = start._replace(instant=row.instant + 1, written=min(start.written, row.instant))
    for named, start in pending.items():
        is_owed = max(start.instant, start.written + LONGEST_TRANSACTION) <= record.through
        calls = (each for each in record.visits if (each.handler, each.key) == named and each.finished)
        if is_owed and not (start.handler in WITHOUT_DB and any(_is_its_next(start, each) for each in calls)):
            yield Violation("lost race", f"{piece_of(start)} was started and never ran")
    for visit in record.visits:
        if visit.handler in RACED & WITHOUT_DB:
            live = pending.get((visit.handler, visit.key))
            starts = [*ended[visit.handler, visit.key], *([(live, visit.began)] if live else [])]
            if visit.instant not in kept.get((visit.handler, visit.key), ()) and not any(
                _is_firing(start, visit) and (visit.began <= until + MOMENT or _was_cut_off(record, visit))
                for start, until in starts
            ):
                yield Violation("lost race", f"{piece_of(visit)} was called after its cancel or restart")


def _is_its_next(start, run):
    """Of the repeats before a start, only the latest fires."""
    return run.instant == start.instant or (
        start.verb == "repeat" and start.instant < run.instant <= start.written
    )


def _is_firing(start, visit):
    return visit.instant == start.instant or (start.verb == "repeat" and visit.instant > start.instant)


def _committed_events_have_one_effect(record):
    rows = [row for row in record.effects if row.handler == EVENTS]
    published = {row.key: row.written for row in rows if row.verb == "publish"}
    effects = Counter(row.key for row in rows if row.verb == "run")
    for key, written in published.items():
        if effects[key] > 1:
            yield Violation("doubled event", f"{key}, {effects[key]} times")
        elif not effects[key] and written + LONGEST_TRANSACTION <= record.through:
            yield Violation("missing event", key)
    for key in {*effects, *(visit.key for visit in record.visits if visit.handler == EVENTS)} - {*published}:
        yield Violation("stray event", f"{key} was seen, and never committed")


def _a_subjects_events_are_in_order(record):
    """Those that were published with an instant have one subject."""
    rows = [row for row in record.effects if row.handler == EVENTS]
    instants = {row.key: row.instant for row in rows if row.verb == "publish" and row.instant}
    handled = dict.fromkeys(row.key for row in rows if row.verb == "run" and row.key in instants)
    for first, second in pairwise(handled):
        if instants[first] > instants[second]:
            yield Violation("event out of order", f"{first} was handled before {second}")


def _a_shared_outage_changes_no_outcome(record):
    """The second service looks once earlier events are published, and closes once they are handled too."""
    rows = [row for row in record.effects if row.handler == EVENTS]
    handled = {row.key: row.written for row in rows if row.verb == "run"}
    for began, ended in record.shared_outages:
        events = [row for row in rows if row.verb == "publish" and began <= row.instant <= ended]
        for verb in "look", "close":
            if not (own := [row for row in rows if row.verb == verb and began <= row.instant <= ended]):
                yield Violation("out of step", f"no {verb} for the outage of {began}")
            for row, event in product(own, events):
                done = event.written if verb == "look" else handled.get(event.key, float("inf"))
                if event.instant < row.instant and done > row.written:
                    yield Violation("out of step", f"the {verb} of {row.instant} missed {event.key}")


def _a_deadly_key_is_contained(record, visits):
    for piece, calls in visits.items():
        if piece.handler not in DEADLY:
            continue
        if len(calls) > DEATHS_BEFORE_A_FAILURE:
            yield Violation("deadly key", f"{piece} ended {len(calls)} processes")
        for alone in calls[DEATHS_BEFORE_A_FAILURE - 1 :]:
            for other in record.visits:
                beside = other.source == alone.source and other is not alone
                if beside and other.began < _end(record, alone) and alone.began < _end(record, other):
                    yield Violation("deadly key", f"{piece} took {piece_of(other)} down on its third try")


def _spells(record, source, since, until):
    return [
        each
        for each in record.spells
        if each.source == source and each.began <= until and since <= each.ended
    ]


def _was_cut_off(record, visit):
    """Whether its replica was frozen, or without its database, at about the time of this call."""
    spells = _spells(record, visit.source, visit.began - MOMENT, _end(record, visit) + MOMENT)
    return any(spell.kind != "ended" for spell in spells)


def _end(record, visit):
    """A call that reported no end lasted as long as its process."""
    if visit.ended is not None:
        return visit.ended
    ends = _spells(record, visit.source, visit.began, float("inf"))
    return min((spell.ended for spell in ends if spell.kind == "ended"), default=float("inf"))
