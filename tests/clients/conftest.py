"""Tests share a cluster, each with its own topic and group. Security, tokens, Streams and zones do not."""

import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from raftline_testing.cluster import Cluster
from raftline_testing.processes import Spawn, spawning
from wire import Connection

Create = Callable[..., str]
Dial = Callable[..., Connection]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("cluster")).started() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def bootstrap(cluster: Cluster) -> str:
    return cluster.bootstrap


@pytest.fixture
def spawn(cluster: Cluster, tmp_path: Path) -> Iterator[Spawn]:
    """Starts a process that ends with the test. If the test fails, pytest shows the logs."""
    with spawning(tmp_path) as spawn:
        yield spawn
    for process in cluster.running.values():
        print(process.tail())
    cluster.start_missing()


@pytest.fixture(scope="session")
def admin(bootstrap: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": bootstrap})


@pytest.fixture
def name() -> str:
    return f"t-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def create(admin: AdminClient, name: str) -> Create:
    """Creates this test's topic on three replicas; `a_b=v` sets the config `a.b`."""

    def create(partitions: int = 1, **config: object) -> str:
        settings = {key.replace("_", "."): str(value) for key, value in config.items()}
        admin.create_topics([NewTopic(name, partitions, 3, config=settings)])[name].result(30)
        return name

    return create


@pytest.fixture
def dial(admin: AdminClient) -> Dial:
    """Opens a raw connection to the leader of a topic's partition 0, or to a follower."""

    def dial(topic: str, follower: bool = False) -> Connection:
        cluster = admin.list_topics(topic, timeout=10)
        partition = cluster.topics[topic].partitions[0]
        others = [replica for replica in partition.replicas if replica != partition.leader]
        broker = cluster.brokers[others[0] if follower else partition.leader]
        return Connection(str(broker.host), broker.port)

    return dial
