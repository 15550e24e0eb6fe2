"""The console for users who may see only a part of a secured cluster."""

import re

import pytest
from playwright.sync_api import Page, expect

from cluster import SecuredConsoleCluster
from parts import region, values, verdict
from raftline_testing.secured import SCRAM_512

pytestmark = pytest.mark.secured


def test_a_user_with_one_topic_gets_a_working_console(page: Page, cluster: SecuredConsoleCluster) -> None:
    cluster.change("topic create orders", "topic create secret")
    cluster.run("produce", "orders", stdin="hello\n")
    cluster.enrol("ann", SCRAM_512, "read --topic orders")
    page.goto(cluster.url())
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Topics", "Groups", "Settings"])
    expect(page.get_by_role("row").get_by_role("link")).to_have_text(["orders"])
    page.get_by_role("link", name="orders").click()
    expect(values(page)).to_have_text(["hello"])
    expect(region(page, "Settings")).to_contain_text("describe-configs")
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.locator("main")).to_have_css("opacity", "1")

    page.goto(cluster.url("#overview"))
    expect(page.locator("main")).to_contain_text("You may not describe the cluster")
    cluster.change("acl allow ann describe --cluster")
    expect(verdict(page)).to_have_text("Healthy")


@pytest.mark.nodes(1, 2)
def test_no_page_names_a_hidden_topic(page: Page, cluster: SecuredConsoleCluster) -> None:
    cluster.change("topic create orders --replicas 2", "topic create secret --partitions 2 --replicas 1")
    cluster.change(
        "acl allow bob read --topic secret --group secret-group", "acl allow bob read --topic orders"
    )
    cluster.enrol("ann", SCRAM_512, "describe --cluster", "describe --topic orders")
    page.goto(cluster.url("#timeline"))
    region(page, "Changes").get_by_role("link", name="ACLs were added").nth(2).click()
    expect(region(page, "Changes")).to_contain_text('"bob" read on topic "orders"')
    assert "secret" not in page.request.get(cluster.url("api/log")).text()

    cluster.kill(102)
    page.goto(cluster.url("#overview"))
    expect(region(page, "Verdict")).to_contain_text("1 partition offline")
    # The third is the audit trail's.
    expect(region(page, "Partitions")).to_contain_text(
        "leaves out 3 partitions of topics that you may not describe"
    )
    expect(page.locator("main")).not_to_contain_text(re.compile(r"secret|\(,? ?\.\.\.\)"))


def test_a_changed_password_ends_the_login(page: Page, cluster: SecuredConsoleCluster) -> None:
    cluster.enrol("ann", SCRAM_512, "describe --cluster")
    page.goto(cluster.url())
    expect(verdict(page)).to_have_text("Healthy")
    (cluster.folder / "other").write_text("another-password")
    with page.expect_response(lambda response: response.status == 401) as refusal:
        cluster.run("user", "alter", "ann", "--new-password-file", str(cluster.folder / "other"))
    assert "www-authenticate" not in refusal.value.headers
    expect(page.get_by_role("alert")).to_contain_text("Your login has ended")
    expect(page.get_by_role("alert")).not_to_contain_text("Still trying")

    cluster.run("user", "alter", "ann", "--new-password-file", str(cluster.password_file))
    page.get_by_role("button", name="Log in again").click()
    expect(page.get_by_role("alert")).to_be_empty()
    expect(verdict(page)).to_have_text("Healthy")
