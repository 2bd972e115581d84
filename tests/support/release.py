"""The earlier releases, as they stand in this repository's history."""

import subprocess
from pathlib import Path

COMMITS = {
    "0.1": "11087df0ad5d40a1dccc140a0c8f67e13b6d881a",
    "0.2": "bf0296d6da678c688c7ac9751caa2b91f0fb1296",
}


def unpack_release(version, folder):
    """The path from which it is imported, or None in a checkout with no history. It is pure Python."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", COMMITS[version], "src"], cwd=root, capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return Path(folder) / "src"
