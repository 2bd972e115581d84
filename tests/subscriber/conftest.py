import pytest
from sqlalchemy import create_engine, text

from haspassed import DayHasPassed, Retry, Subscriber, host
from tests.subscriber.rig import HostTime, Replica, write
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


@pytest.fixture
def does_it_all(subscriber_on, replica, books):
    """Takes a store through each kind of call and handler."""

    async def check(store):
        policies = subscriber_on(store)
        policies.on(DayHasPassed, name="close", missed="latest")(lambda tick, db: write(db, tick.date))

        @policies.countdown("expiry", concurrency=3, batch=2, retry=Retry(["1h"], on=KeyError))
        async def expire(dues, db):
            for due in dues:
                await write(db, {2: due.key}[due.attempt] if due.key == "é'%s" else due.key)

        await expire.start_many(["a", "b", "é'%s"], days=1, payload={"é": 1})
        expire.start_sync("cancelled", days=1, group="g")
        await expire.cancel(group="g")
        await (running := await replica(policies)).hear("2027-03-26T00:00:00Z")
        await running.outlive()
        await running.worker.link.once(lambda tx: tx.end_transactions(2**61))
        assert (await running.overview())["countdowns"][0]["failing"] == 1
        await running.hear("2027-03-26T01:00:00Z")
        assert sorted(books()) == ["2027-03-25", "a", "b", "é'%s"]
        await running.stop()

    return check
