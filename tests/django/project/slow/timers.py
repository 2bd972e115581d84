"""A handler that runs until somebody waits for its key."""

import time

from django.db import connection
from lending.timers import library


@library.countdown("slow")
def slow(due):
    with connection.cursor() as cursor:
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        while not cursor.execute(waiting).fetchone():
            time.sleep(0.05)
