"""The page of the audit trail."""

import pytest
from playwright.sync_api import Locator, Page, expect

from cluster import SecuredConsoleCluster
from parts import MARKUP, region
from raftline_testing.cli import RAFTLINE, Cli
from raftline_testing.secured import SCRAM_512, login_flags
from raftline_testing.waiting import Failure

pytestmark = pytest.mark.secured

READ_THE_TRAIL = "read --topic __raftline_audit"


def column(page: Page, number: int) -> Locator:
    return region(page, "Audit trail").locator(f"td:nth-child({number})")


def test_a_refusal_is_shown_whole_and_as_text(page: Page, cluster: SecuredConsoleCluster) -> None:
    cluster.enrol("ann", SCRAM_512, READ_THE_TRAIL)
    cluster.run("user", "create", MARKUP, "--new-password-file", str(cluster.password_file))
    cluster.agree()
    page.goto(cluster.url())
    page.get_by_role("link", name="Audit", exact=True).click()
    page.get_by_role("link", name="Refusals").click()
    page.get_by_label("Filter by user").fill("<img")
    expect(region(page, "Audit trail")).to_contain_text("No event matches")

    # This makes the event longer than a list of records gives.
    topic = "t" * 200
    stranger = Cli(RAFTLINE, cluster.bootstrap, login_flags(cluster.certs, MARKUP, cluster.password_file))
    with pytest.raises(Failure, match="lacks the right"):
        stranger.run("topic", "create", topic)
    cells = region(page, "Audit trail").locator("tbody tr").first.locator("td")
    expect(cells).to_contain_text(["refused", MARKUP, "127.0.0.1", topic])
    expect(page.locator("main img, #injected")).to_have_count(0)

    page.get_by_role("link", name="Logins").click()
    expect(column(page, 2).first).to_have_text("done")
    assert set(column(page, 3).all_text_contents()) == {MARKUP}


def test_older_events_follow_with_no_gap(page: Page, cluster: SecuredConsoleCluster) -> None:
    cluster.enrol("ann", SCRAM_512, READ_THE_TRAIL)
    names = [f"topic-{number:02}" for number in range(60)]
    for name in names:
        cluster.run("topic", "create", name)
    page.goto(cluster.url("#audit?kind=change&user=admin"))
    actions = column(page, 6).filter(has_text="topic-")
    expect(actions).to_contain_text(names[:9:-1])
    page.get_by_role("link", name="Older").click()
    expect(actions).to_have_count(10)
    expect(actions).to_contain_text(names[9::-1])
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
    page.get_by_role("link", name="Newest").click()
    expect(actions).to_have_count(50)


def test_a_user_without_the_right_has_no_such_page(page: Page, cluster: SecuredConsoleCluster) -> None:
    cluster.enrol("ann", SCRAM_512, "describe --cluster", "read --topic *")
    page.goto(cluster.url("#audit"))
    expect(page.locator("main")).to_contain_text("You may not read the audit trail")
    tab = page.get_by_role("navigation").get_by_role("link", name="Audit")
    expect(tab).to_have_count(0)
    assert page.request.get(cluster.url("api/records?topic=__raftline_audit")).status == 403

    cluster.change(f"acl allow ann {READ_THE_TRAIL}")
    expect(tab).to_be_visible()
    expect(column(page, 3).first).to_be_visible()
