"""Each test gets a cluster and a page, and fails if that page has a fault or asks another origin."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, ConsoleMessage, Page, Playwright, expect, sync_playwright

from cluster import ConsoleCluster, OidcConsoleCluster, SecuredConsoleCluster
from raftline_testing.processes import tail
from raftline_testing.secured import PASSWORD, SecuredCluster
from raftline_testing.waiting import DEADLINE

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=DEADLINE * 1000)


def launch(playwright: Playwright) -> Browser:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "put chromium on the PATH, or name it in CHROMIUM"
    return playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield launch(playwright)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "nodes(controllers, brokers): the size of the cluster, 1 and 1 by default"
    )
    config.addinivalue_line(
        "markers", "secured: the cluster has logins and ACLs, and the browser is the user ann"
    )
    config.addinivalue_line("markers", "oidc: a secured cluster takes the tokens of the fixture `issuer`")


@pytest.fixture
def cluster(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[ConsoleCluster]:
    """If the test fails, pytest shows the end of each node's log."""
    size = request.node.get_closest_marker("nodes")
    controllers, brokers = size.args if size else (1, 1)
    kind = SecuredConsoleCluster if request.node.get_closest_marker("secured") else ConsoleCluster
    cluster = (
        OidcConsoleCluster(tmp_path, brokers, controllers, request.getfixturevalue("issuer"))
        if request.node.get_closest_marker("oidc")
        else kind(tmp_path, brokers, controllers)
    )
    try:
        with cluster:
            yield cluster
    finally:
        for log in sorted(tmp_path.glob("*.log")):
            print(tail(log))


@pytest.fixture
def page(browser: Browser, cluster: ConsoleCluster, request: pytest.FixtureRequest) -> Iterator[Page]:
    """If SCREENSHOTS names a folder, it gets a picture of the page as each test leaves it."""
    page = browser.new_page(
        viewport={"width": 1280, "height": 900},
        color_scheme="light",
        http_credentials={"username": "ann", "password": PASSWORD}
        if isinstance(cluster, SecuredCluster)
        else None,
        # The cluster has made its own authority.
        ignore_https_errors=isinstance(cluster, OidcConsoleCluster),
    )
    page.set_default_timeout(DEADLINE * 1000)
    requests, faults = [], []

    def on_message(message: ConsoleMessage) -> None:
        # The browser logs each failed request, and some tests kill the broker. A breach of the
        # content security policy is logged here too.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.stack or error.message))
    page.on("console", on_message)
    yield page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{request.node.name}.png", full_page=True)
    page.context.close()
    assert faults == []
    assert requests
    assert [url for url in requests if not url.startswith(cluster.origins())] == []
