"""Each release of Kafka is started once. Each module has a raftline of its own for each of them."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from logs import Side
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Spawn, spawning
from sources import NEWEST, OLDEST, Kafka, OldKafka


@pytest.fixture(scope="session", params=[NEWEST, OLDEST])
def kafka(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    kind = {NEWEST: Kafka, OLDEST: OldKafka}[request.param]
    with kind(tmp_path_factory.mktemp("kafka")).started() as kafka:
        yield kafka


@pytest.fixture(scope="module")
def cluster(kafka: Kafka, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("raftline")).started() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def copy(cluster: Cluster) -> Side:
    return Side(cluster.bootstrap)


@pytest.fixture(autouse=True)
def logs_of_a_failure(kafka: Kafka, cluster: Cluster) -> Iterator[None]:
    yield
    for process in [*kafka.running.values(), *cluster.running.values()]:
        print(process.tail())


@pytest.fixture
def spawn(tmp_path: Path) -> Iterator[Spawn]:
    """Starts a process that ends with the test."""
    with spawning(tmp_path) as spawn:
        yield spawn
