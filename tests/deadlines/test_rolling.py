from itertools import islice, takewhile

import pytest

from haspassed.deadlines import rolled, rolled_position
from haspassed.events.series import Series
from haspassed.recurrence import Recurrence
from tests.deadlines.helpers import LONDON, UK, instant, local

ROLLS = ["previous", "next", "skip"]


def series(text):
    return Series("job", Recurrence.parse(text, zone=LONDON))


@pytest.mark.parametrize(
    ("roll", "pair"),
    [
        ("previous", ("2027-03-28 17:00", "2027-03-25 17:00")),
        ("next", ("2027-03-28 17:00", "2027-03-30 17:00")),
        ("skip", ("2027-04-28 17:00", "2027-04-28 17:00")),
    ],
)
def test_an_occurrence_rolls_over_easter_and_keeps_its_time_of_day(roll, pair):
    assert tuple(map(local, next(rolled(series("0 17 28 * *"), UK, roll, instant("2027-03-01"))))) == pair


def test_a_rolled_occurrence_never_overtakes_another():
    twice_a_day, friday = series("0 9,17 * * *"), instant("2027-01-08 12:00")
    runs = {
        roll: [local(t)[8:] for _, t in islice(rolled(twice_a_day, UK, roll, friday), 6)] for roll in ROLLS
    }
    assert runs["previous"] == ["08 17:00"] * 5 + ["11 09:00"]
    assert runs["next"] == ["08 17:00"] + ["11 09:00"] * 5


@pytest.mark.parametrize("roll", ROLLS)
@pytest.mark.parametrize("text", ["0 9,17 * * *", "*/30 1 * * sun", "0 9,17 * * sat,sun", "0 17 L * *"])
def test_the_runs_are_in_order_and_the_same_from_any_position(text, roll):
    job, first, last = series(text), instant("2027-10-20"), instant("2027-11-20")
    pairs = list(takewhile(lambda pair: pair[0] < last, rolled(job, UK, roll, first)))
    assert sorted(t for _, t in pairs) == [t for _, t in pairs]
    assert roll == "skip" or len(pairs) == job.instants.count(first, last - 1)
    for index, (occurrence, _) in enumerate(pairs[:-1]):
        assert next(rolled(job, UK, roll, occurrence)) == pairs[index + 1]
    for now in range(instant("2027-10-27"), instant("2027-11-03"), 5 * 3600):
        if owed := [pair for pair in pairs if pair[1] > now]:
            assert next(rolled(job, UK, roll, rolled_position(job, UK, roll, now))) == owed[0]


def test_a_schedule_that_is_always_skipped_ends():
    assert list(rolled(series("0 9 * * sat"), UK, "skip", instant("2190-01-01"))) == []


def test_an_unknown_roll_is_refused_at_once():
    with pytest.raises(ValueError, match="""roll='back' must be "previous", "next" or "skip\""""):
        rolled(series("day"), UK, "back", 0)
