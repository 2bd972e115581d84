import os

import pytest
from sqlalchemy import create_engine

os.environ["DATABASE_URL"] = "sqlite://"  # importing a service must not touch a real database


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/test.db")
    yield engine
    engine.dispose()
