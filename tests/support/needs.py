import os

import pytest


def need(found, what):
    """Give `found`. Without it a test skips on a developer's machine, and fails in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")
    return found
