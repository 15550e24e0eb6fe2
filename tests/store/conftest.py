"""Each test has a store of its own."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from raftline_testing.processes import Spawn, spawning, tail
from servers import Minio


@pytest.fixture
def minio(tmp_path: Path) -> Iterator[Minio]:
    with Minio(tmp_path / "minio").started() as server:
        yield server


@pytest.fixture(autouse=True)
def logs_of_a_failure(tmp_path: Path) -> Iterator[None]:
    yield
    for log in sorted(tmp_path.glob("*/*.log")):
        print(log.parent.name, tail(log))


@pytest.fixture
def spawn(tmp_path: Path) -> Iterator[Spawn]:
    """Starts a process that ends with the test."""
    with spawning(tmp_path) as spawn:
        yield spawn
