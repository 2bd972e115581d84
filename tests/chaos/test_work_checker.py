"""The checker names each way in which handlers can go wrong, and excuses only what a fault explains."""

import pytest

from tests.chaos.record import Deploy, Effect, Spell
from tests.chaos.records import T, broken, clean_record, effect, visit

KEY = str(T + 10)


@pytest.fixture
def record():
    return clean_record()


def move(record, handler, instant, key, by, **changed):
    """Make a piece run later or sooner."""
    old = visit(handler, instant, key)
    record.visits[record.visits.index(old)] = old._replace(
        began=old.began + by, ended=old.ended + by, **changed
    )
    if (row := effect(handler, instant, key)) in record.effects:
        record.effects[record.effects.index(row)] = row._replace(written=row.written + by)


@pytest.mark.parametrize("lost", [visit("each_fifth", T + 30), visit("remind", T + 13, KEY)])
def test_a_call_without_db_must_run_to_its_end(record, lost):
    record.visits[record.visits.index(lost)] = lost._replace(finished=False)
    assert broken(record) == {"missing call"}


def test_a_call_is_repeated_only_after_harm_to_its_replica(record):
    first = visit("remind", T + 13, KEY)
    record.visits.append(first._replace(source="subscriber1", began=T + 24, ended=T + 25))
    record.spells = [Spell("subscriber2", "ended", T + 14, T + 14)]
    assert broken(record) == {"needless repeat"}
    record.spells = [Spell("subscriber0", "ended", T + 14, T + 14)]
    assert broken(record) == set()


@pytest.mark.parametrize(
    ("handler", "instant", "key", "by"),
    [
        ("charge", T + 12, KEY, 0.5),  # behind one that is declared later
        ("notify", T + 12, KEY, 1.5),  # behind a later instant
        ("bundle", T + 14, f"{KEY}-3", 0.5),
        ("repeating", T + 22, f"t{T + 20}", 2.5),
        ("each_second", T + 4, "", 1.5),
        ("each_fifth", T + 5, "", 5.5),
    ],
)
def test_work_may_not_be_overtaken_by_its_own_key_or_handler(record, handler, instant, key, by):
    move(record, handler, instant, key, by)
    assert broken(record) == {"out of order"}


@pytest.mark.parametrize("kind", ["cut off", "ended"])
def test_work_that_failed_or_died_may_not_be_overtaken_either(record, kind):
    move(record, "charge", T + 12, KEY, 12, attempt=2, source="subscriber1")
    record.visits.append(visit("charge", T + 12, KEY)._replace(source="subscriber2", finished=False))
    record.spells = [Spell("subscriber2", kind, T + 12.1, T + 12.2)]
    assert broken(record) == {"out of order"}


@pytest.mark.parametrize(
    ("spell", "rules"),
    [
        (Spell("subscriber2", "frozen", T + 12, T + 20), set()),
        (Spell("subscriber1", "frozen", T + 12, T + 20), {"two at once"}),
        (Spell("subscriber2", "frozen", T + 1, T + 5), {"two at once"}),
    ],
)
def test_a_key_runs_twice_at_once_only_beside_a_frozen_replica(record, spell, rules):
    record.visits.append(
        visit("charge", T + 12, KEY)._replace(source="subscriber2", began=T + 12, ended=T + 20)
    )
    record.spells = [spell]
    assert broken(record) == rules


@pytest.mark.parametrize(
    ("history", "right"),
    [
        ("start 5, run 5", True),
        ("start 5, cancel 0", True),
        ("start 5, run 5, start 8, run 8", True),
        ("start 5, start 8, run 8", True),
        ("repeat 5, run 5, run 6, cancel 0", True),
        ("repeat 5, run 9, run 10, cancel 0", True),  # each call is made at 10
        ("repeat 5, run 5, start 9, run 6, run 9", True),
        ("repeat 5, run 5, start 9, run 5, run 9", False),
        ("start 5", False),
        ("start 5, run 5, run 5", False),
        ("start 5, cancel 0, run 5", False),
        ("start 5, start 8, run 5, run 8", False),
        ("start 5, run 5, start 8", False),
        ("repeat 5, run 5, run 7, cancel 0", False),
        ("repeat 5, run 5, cancel 0, run 6", False),
    ],
)
def test_a_race_with_a_db_handler_has_one_winner(record, history, right):
    for verb, instant in map(str.split, history.split(", ")):
        record.effects.append(Effect(T + 10, "raced", "r", T + int(instant), verb))
    assert broken(record) == (set() if right else {"lost race"})


def test_a_restart_during_a_call_without_db_is_not_lost_and_a_cancel_ends_its_repeats(record):
    calls = [(T + 3, 5, "start"), (T + 5.1, 8, "repeat")]
    record.effects += [Effect(written, "raced_outside", "r", T + at, verb) for written, at, verb in calls]
    record.visits.append(visit("raced_outside", T + 5, "r"))
    assert broken(record) == {"lost race"}
    record.visits += [visit("raced_outside", T + n, "r") for n in (8, 9)]
    record.effects.append(Effect(T + 9.1, "raced_outside", "r", 0, "cancel"))
    assert broken(record) == set()
    record.visits.append(visit("raced_outside", T + 13, "r"))
    assert broken(record) == {"lost race"}


def test_a_deadly_key_has_three_tries_and_the_last_alone(record):
    def dies(source, at):
        record.visits.append(visit("deadly", T, "d")._replace(source=source, began=at, ended=None))
        record.spells.append(Spell(source, "ended", at + 0.5, at + 0.5))

    for at in T + 1, T + 11, T + 21:
        dies("subscriber1", at)
    assert broken(record) == set()
    move(record, "each_second", T + 21, "", 0, source="subscriber1")
    assert broken(record) == {"deadly key"}
    record.visits = [each._replace(source="subscriber0") if each.ended else each for each in record.visits]
    dies("subscriber1", T + 29)
    assert broken(record) == {"deadly key"}


@pytest.mark.parametrize(
    ("instants", "rules"),
    [
        ([15, 22, 24, 26, 28, 30], set()),
        ([15, 18, 20, 22, 24, 26, 28, 30], set()),
        ([15, 16, 18, 20, 22, 24, 26, 28, 30], {"stray effect", "stray call"}),  # a burst
        ([22, 24, 26, 28, 30], {"missing effect"}),  # owed under the old edition
        ([15, 22, 26, 28, 30], {"missing effect"}),
    ],
)
def test_an_edited_schedule_changes_over_during_its_deploy(record, instants, rules):
    record.deploys = [Deploy(T + 17.5, T + 21, "new")]
    for rows, make in (record.effects, effect), (record.visits, visit):
        rows[:] = [row for row in rows if row.handler != "edited"] + [make("edited", T + n) for n in instants]
    assert broken(record) == rules


@pytest.mark.parametrize(
    ("verbs", "rules"),
    [
        ("publish run", set()),
        ("publish", {"missing event"}),
        ("publish run run", {"doubled event"}),
        ("run", {"stray event"}),
    ],
)
def test_an_event_has_one_effect_if_it_committed_and_none_if_not(record, verbs, rules):
    record.effects += [Effect(T + 10, "audited", "e", T, verb) for verb in verbs.split()]
    assert broken(record) == rules


def test_an_event_that_was_rolled_back_is_never_even_seen(record):
    record.visits.append(visit("audited", T, "e"))
    assert broken(record) == {"stray event"}


@pytest.mark.parametrize(("handled", "rules"), [("ab", set()), ("ba", {"event out of order"})])
def test_the_events_of_one_subject_are_handled_as_they_were_published(record, handled, rules):
    record.effects += [Effect(T + 10, "audited", key, T + n, "publish") for n, key in enumerate("ab")]
    record.effects += [Effect(T + 11, "audited", key, T) for key in handled]
    assert broken(record) == rules


@pytest.mark.parametrize(
    ("look", "close", "rules"),
    [(21, 23, set()), (19, 23, {"out of step"}), (21, 21.5, {"out of step"}), (21, None, {"out of step"})],
)
def test_after_a_shared_outage_the_second_service_must_be_in_step(look, close, rules):
    record = clean_record()
    record.shared_outages.append((T + 10, T + 18))
    rows = [
        (20, "e1", 11, "publish"),
        (22, "e1", 11, "run"),
        (look, "", 12, "look"),
        (close, "", 12, "close"),
    ]
    record.effects += [Effect(T + when, "audited", key, T + at, verb) for when, key, at, verb in rows if when]
    assert broken(record) == rules
