"""Get the servers that this machine lacks from conda-forge, into folders that the Makefile puts on PATH."""

import os
import shutil
import subprocess
from pathlib import Path

from haspassed.testing.node import find_server

TOOLS = Path(__file__).parent.parent / ".tools"
PACKAGES = {"rabbitmq": "rabbitmq-server=4.2", "postgresql": "postgresql"}


def install(name: str) -> bool:
    """Whether it is there afterwards."""
    # Where a shell has been set up for one of them, its name is a function and a variable has its path.
    candidates = ["micromamba", "mamba", "conda", os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE")]
    conda = next(filter(None, map(shutil.which, filter(None, candidates))), None)
    if conda is None:
        print(f"There is no {name} here, and no micromamba, mamba or conda to get it with.", flush=True)
        return False
    folder = TOOLS / name
    print(f"Installing {name} from conda-forge into {os.path.relpath(folder)}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", folder]
    installed = False
    try:
        installed = subprocess.run([conda, "create", *options, PACKAGES[name]]).returncode == 0
    finally:
        if not installed:
            shutil.rmtree(folder, ignore_errors=True)  # half of one would be found the next time
    return installed


def main() -> None:
    from tests.support.postgres import find_postgres  # `make run` has no driver for it

    # Docker is not enough: tests that kill a broker need a node of their own.
    for name, found in ("rabbitmq", find_server()), ("postgresql", find_postgres()):
        if not found and not install(name):
            print(f"The tests that need a local {name} will be skipped.")


if __name__ == "__main__":
    main()
