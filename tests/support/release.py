"""Release 0.1, as it stands in this repository's history."""

import subprocess
from pathlib import Path

COMMIT = "11087df0ad5d40a1dccc140a0c8f67e13b6d881a"


def unpack_release(folder):
    """The path from which it is imported, or None in a checkout with no history. It is pure Python."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", COMMIT, "src"], cwd=root, capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return folder / "src"
