import pytest
from sqlalchemy import create_engine, text


@pytest.fixture
def engine(sql_url):
    """The application's own engine, with a table `books`."""
    engine = create_engine(sql_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE books (line text)"))
    yield engine
    engine.dispose()
