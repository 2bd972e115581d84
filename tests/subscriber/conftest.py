import pytest
from sqlalchemy import create_engine, text

from haspassed import Subscriber, host
from tests.subscriber.rig import HostTime, Replica
from tests.support.stores import with_django_on

store_url = with_django_on("postgresql")


@pytest.fixture
def host_time(monkeypatch):
    time = HostTime("2027-03-25T15:00:00Z")
    monkeypatch.setattr(host, "now", time)
    return time


@pytest.fixture
async def subscriber_on(host_time, request):
    """Make subscribers in London, whose stores are closed after the test."""
    for url in {"store_url", "sql_url", "postgresql_url"}.intersection(request.fixturenames):
        request.getfixturevalue(url)  # first, so that it goes last
    made = []

    def make(store, name="policies", **options):
        made.append(Subscriber(name, **{"zone": "Europe/London", "store": store, **options}))
        return made[-1]

    yield make
    for subscriber in made:
        if subscriber._access._own:
            await subscriber._access.store.close()


@pytest.fixture
async def replica(host_time, subscriber_on):
    opened = []

    async def open_one(subscriber, **options):
        opened.append(await Replica(subscriber, host_time, **options).open())
        return opened[-1]

    yield open_one
    for each in opened:
        await each.stop()


@pytest.fixture
def engine(sql_url):
    """The application's own engine, with a table `books`."""
    engine = create_engine(sql_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE books (line text)"))
    yield engine
    engine.dispose()


@pytest.fixture
def books(engine):
    def read():
        with engine.connect() as connection:
            return connection.scalars(text("SELECT line FROM books")).all()

    return read
