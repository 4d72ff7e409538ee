import uuid

import pytest

from tests.support.postgres import PostgresServer, pgbouncer
from tests.support.redis import RedisServer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "threads.sqlite3"


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def pooled_url(postgres):
    with pgbouncer(postgres) as url:
        yield url


@pytest.fixture
def schema():
    return f"Test-{uuid.uuid4().hex}"
