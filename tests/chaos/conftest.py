from functools import partial

import pytest

from haspassed.testing.node import find_server
from tests.chaos.replica import find_faketime
from tests.chaos.run import run
from tests.support.needs import need
from tests.support.pgbouncer import find_pgbouncer
from tests.support.postgres import find_postgres


@pytest.fixture
def inject():
    need(find_faketime(), "libfaketime")
    need(find_pgbouncer(), "PgBouncer")
    return partial(run, need(find_server(), "rabbitmq-server"), need(find_postgres(), "PostgreSQL"), seed=1)
