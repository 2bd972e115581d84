import pytest

from haspassed.leaps import LeapGuard

BOOT = 1_798_761_600
DAY = 86400


@pytest.mark.parametrize(
    "story",
    [
        # Seconds since the boot, the host's error, and how far ahead the guard finds it.
        pytest.param([(0, 0, 0), (1, 300, 0), (2, 600, 0), (3, 300, 0)], id="small steps are believed"),
        pytest.param([(0, DAY, 0), (1, DAY, 0)], id="the first reading is believed"),
        pytest.param([(0, 0, 0), (9 * DAY, 0, 0)], id="a freeze or a suspend is no leap"),
        pytest.param([(0, 0, 0), (1, 301, 301), (900, 301, 301), (901, 301, 0)], id="a leap that stands"),
        pytest.param([(0, 0, 0), (1, DAY, DAY), (900, 2, 0), (2000, 2, 0)], id="corrected in time"),
        pytest.param(
            [(0, 0, 0), (1, DAY, DAY), (800, 0, 0), (801, DAY, DAY), (1700, DAY, DAY), (1701, DAY, 0)],
            id="the same leap again waits again",
        ),
        pytest.param(
            [(0, 0, 0), (1, DAY, DAY), (800, 2 * DAY, 2 * DAY), (1699, 2 * DAY, 2 * DAY), (1700, 2 * DAY, 0)],
            id="a second leap waits its own time",
        ),
        pytest.param([(0, 0, 0), (1, -DAY, 0), (900, 0, 0)], id="the correction of a leap back is no leap"),
        pytest.param([(0, 0, 0), (1, -DAY, 0), (901, -DAY, 0), (902, 0, DAY)], id="unless that had stood"),
        pytest.param([(0, 0, 0), (DAY, 999, 999)], id="the wait begins when the leap is seen"),
    ],
)
def test_a_leap_forward_is_believed_once_it_has_stood(story):
    guard = LeapGuard(accept_after=900)
    assert [(up, error, guard.observe(BOOT + up + error, up)) for up, error, _ in story] == story


def test_with_no_wait_every_time_is_believed():
    guard = LeapGuard(accept_after=0)
    assert [guard.observe(BOOT + error, 7) for error in (0, DAY, -DAY, DAY)] == [0] * 4


def test_a_leap_that_was_believed_and_then_undone_is_doubted_when_it_comes_again():
    guard = LeapGuard(900)
    steps = [(0, 0), (1, 5000), (1000, 5000), (1001, 0), (1002, 5000)]
    assert [guard.observe(10**9 + up + leap, up) for up, leap in steps] == [0, 5000, 0, 0, 5000]
