import asyncio

import pytest
from django.db import connections

MIDNIGHT = "2027-03-26T00:00:00Z"

with_no_pool = pytest.mark.parametrize("alias", ["sqlite", "postgresql"], indirect=True)


def write(alias, line):
    with connections[alias].cursor() as cursor:
        cursor.execute("INSERT INTO books VALUES (%s)", [str(line)])


async def ask(alias, query):
    """On a connection of its own, which sees only what has committed."""

    def read():
        with connections.create_connection(alias).temporary_connection() as cursor:
            cursor.execute(query)
            return [row[0] for row in cursor.fetchall()]

    return await asyncio.to_thread(read)


async def books(alias):
    return await ask(alias, "SELECT line FROM books ORDER BY line")
