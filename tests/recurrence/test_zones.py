import copy
import os
import pickle
import subprocess
import sys
from importlib.resources import files

import pytest

from haspassed.recurrence import TZDATA_VERSION, RecurrenceError, find_zone, to_seconds
from tests.recurrence.helpers import at


def test_a_name_in_any_case_gives_one_zone():
    assert find_zone(" america/NEW_york\r\n") is find_zone("America/New_York")
    assert find_zone("america/new_york").name == "America/New_York"


def test_the_offset_changes_at_the_very_second():
    change = to_seconds(at("2199-03-31T01:00Z"))
    assert [find_zone("Europe/London").offset(t) for t in (change - 1, change)] == [0, 3600]


def test_a_zone_and_its_tzinfo_can_be_pickled_and_copied():
    zone = find_zone("Europe/London")
    assert pickle.loads(pickle.dumps(zone)) is zone
    assert pickle.loads(pickle.dumps(zone.tzinfo)) is copy.deepcopy(zone.tzinfo) is zone.tzinfo


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Warsaw", 'did you mean "Europe/Warsaw"'),
        ("Europe/Warsav", f'not in tzdata {TZDATA_VERSION}; did you mean "Europe/Warsaw"'),
        ("Central European Standard Time", "Windows zone name"),
        ("+02:00", "is an offset"),
        ("", "use an IANA name"),
        ("Europe", "not in tzdata"),
        ("localtime", "not in tzdata"),
        ("Europe/../UTC", "not in tzdata"),
    ],
)
def test_an_unknown_name_is_refused_with_advice(name, advice):
    with pytest.raises(RecurrenceError, match=advice):
        find_zone(name)


def test_the_zone_files_of_the_host_are_not_read(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Tokyo").write_bytes(files("tzdata").joinpath("zoneinfo/UTC").read_bytes())
    script = "from haspassed.recurrence import find_zone; print(find_zone('Asia/Tokyo').offset(0))"
    environment = os.environ | {"PYTHONTZPATH": str(tmp_path)}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=environment)) == 9 * 3600
