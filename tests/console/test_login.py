"""Logging in to the console at an OpenID Connect provider."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from cluster import OidcConsoleCluster
from raftline_testing.processes import spawning
from raftline_testing.secured import SCRAM_512
from raftline_testing.waiting import until

pytestmark = pytest.mark.oidc


@pytest.fixture
def issuer(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[str]:
    """Its parameter is the tokens' lifetime in seconds."""
    with spawning(tmp_path) as spawn:
        provider = spawn("node", Path(__file__).with_name("provider.mjs"), getattr(request, "param", 3600))
        until(provider.lines)
        yield provider.lines()[0]


def login(page: Page) -> Locator:
    return page.locator("#login")


def topics(page: Page) -> Locator:
    return page.get_by_role("row").get_by_role("link")


def api_status(page: Page, cluster: OidcConsoleCluster) -> int:
    """With the browser's cookies."""
    return page.request.get(cluster.url("api/session"), headers={"X-Requested-With": "fetch"}).status


def test_a_browser_logs_in_sees_its_groups_topics_and_logs_out(
    page: Page, cluster: OidcConsoleCluster
) -> None:
    cluster.change("topic create orders", "topic create secret")
    cluster.change("acl allow Group:shop read --topic orders", "acl allow Group:bank read --topic secret")
    with page.expect_request(f"{cluster.issuer}/authorize?*"):
        page.goto(cluster.url())
    expect(topics(page)).to_have_text(["orders"])
    expect(login(page)).to_contain_text("carol")
    assert page.evaluate("document.cookie") == ""

    page.get_by_role("link", name="Log out").click()
    expect(page.locator("body")).to_contain_text("You have logged out")
    assert page.context.cookies() == []
    assert api_status(page, cluster) == 401


@pytest.mark.parametrize("issuer", [8], indirect=True)
def test_the_page_says_that_a_token_has_expired_and_logs_in_again(
    page: Page, cluster: OidcConsoleCluster, issuer: str
) -> None:
    cluster.change("topic create orders", "acl allow Group:shop read --topic orders")
    page.goto(cluster.url())
    expect(topics(page)).to_have_text(["orders"])
    expect(page.get_by_role("alert")).to_contain_text("Your token has expired")
    expect(login(page)).to_be_hidden()

    with page.expect_request(f"{issuer}/authorize?*"):
        page.get_by_role("button", name="Log in again").click()
    expect(login(page)).to_be_visible()
    expect(topics(page)).to_have_text(["orders"])


def test_a_callback_with_a_wrong_state_is_refused(page: Page, cluster: OidcConsoleCluster) -> None:
    authorize = page.request.get(cluster.url(), max_redirects=0).headers["location"]
    callback = page.request.get(authorize, max_redirects=0).headers["location"]
    refusal = page.goto(callback.replace("state=", "state=x"))
    assert refusal and refusal.status == 403
    expect(page.locator("body")).to_contain_text("has not begun that login")
    assert api_status(page, cluster) == 401

    # Nothing else was wrong with it.
    page.goto(callback)
    expect(login(page)).to_contain_text("carol")


def test_a_password_is_still_taken(page: Page, cluster: OidcConsoleCluster) -> None:
    cluster.change("topic create orders")
    cluster.enrol("ann", SCRAM_512, "read --topic orders")
    page.goto(cluster.url("?password"))
    expect(topics(page)).to_have_text(["orders"])
    expect(login(page)).to_have_text("ann")
