import re
import uuid

import pytest

from agui_trio.stores import LEASE_SECONDS, MemoryStore, open_store
from agui_trio.testing import StoreContract
from tests.support.needs import ROOT
from tests.support.redis import RedisServer, redis_cluster


def restricted(*nodes):
    """An address for a user who may do only what the manual lists."""
    manual = (ROOT / "docs/stores.md").read_text()
    [rules] = re.findall(r"ACL SETUSER agui on >PASSWORD ([^`]*)", manual)
    for node in nodes:
        assert node.ask("ACL", "SETUSER", "agui", "on", ">secret", *rules.split()) == "OK"
    return nodes[0].url.replace("//", "//agui:secret@")


class TestMemory(StoreContract):
    @pytest.fixture
    def store(self):
        return MemoryStore(lease_seconds=0.2)


class SharedContract(StoreContract):
    @pytest.fixture
    def lease_seconds(self, request):
        """Short only where it is waited out: on a busy machine a large write could outlast it."""
        return 1.5 if request.node.name.endswith("unattended_in_its_time") else LEASE_SECONDS

    @pytest.fixture
    async def store(self, address, lease_seconds):
        async with open_store(address, lease_seconds=lease_seconds) as store:
            yield store

    @pytest.fixture
    async def peer(self, address, lease_seconds):
        async with open_store(address, lease_seconds=lease_seconds) as store:
            yield store


class TestSQLite(SharedContract):
    @pytest.fixture
    def address(self, tmp_path):
        return f"sqlite:{tmp_path / 'threads.sqlite3'}"


class TestRedis(SharedContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def url(tmp_path_factory):
        with RedisServer(tmp_path_factory.mktemp("redis")) as server:
            yield restricted(server)

    @pytest.fixture
    def address(self, url):
        return f"{url}/0?prefix=agui-{uuid.uuid4().hex}"


class TestRedisCluster(TestRedis):
    @pytest.fixture(scope="class")
    @staticmethod
    def url(tmp_path_factory):
        with redis_cluster(tmp_path_factory.mktemp("cluster")) as nodes:
            yield restricted(*nodes)


class TestPostgres(SharedContract):
    @pytest.fixture
    def address(self, postgres, schema):
        return f"{postgres.url}?schema={schema}"


class TestPgBouncer(SharedContract):
    @pytest.fixture
    def address(self, pooled_url, schema):
        return f"{pooled_url}?schema={schema}"
