import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from image import Image
from network import Network
from raftline_testing.processes import tail


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--binary", help="put this binary in the image, and skip the Dockerfile's own compile")


@pytest.fixture(scope="session")
def image(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Image]:
    work = tmp_path_factory.mktemp("image")
    yield Image(work, request.config.getoption("--binary"))
    shutil.rmtree(work)


@pytest.fixture
def binary(request: pytest.FixtureRequest) -> Path:
    return Path(
        request.config.getoption("--binary")
        or request.getfixturevalue("image").files / "usr/local/bin/raftline"
    )


@pytest.fixture
def network(tmp_path: Path) -> Iterator[Network]:
    network = Network(tmp_path)
    try:
        network.open()
        yield network
    finally:
        network.close()
        for log in sorted(tmp_path.glob("*.log")):
            print(tail(log))
