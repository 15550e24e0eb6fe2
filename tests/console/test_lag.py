"""Lag that is unknown, or held up by a transaction."""

import pytest
from playwright.sync_api import Locator, Page, expect

from clients import begin, member_that_never_commits, transactor
from cluster import ConsoleCluster
from parts import region, stat, values
from raftline_testing.waiting import DEADLINE


def listed_lag(page: Page, group: str) -> Locator:
    return page.get_by_role("row", name=group).get_by_role("cell").nth(5)


def test_an_open_transaction_is_named_as_what_holds_a_tail_and_a_group(
    page: Page, cluster: ConsoleCluster
) -> None:
    cluster.run("topic", "create", "orders", "--partitions", "1")
    cluster.run("produce", "orders", stdin="first\n")
    cluster.run("group", "reset", "billing", "--topic", "orders", "--to", "end")
    producer = transactor(cluster, "pay")
    begin(producer, "orders", ["open"])
    cluster.run("produce", "orders", stdin="behind\n" * 9)

    page.goto(cluster.url("#group?name=billing"))
    expect(stat(page, "Lag")).to_have_text("10")
    expect(region(page, "Partitions")).to_contain_text("An open transaction holds orders/0 at offset 1")
    page.get_by_role("link", name="See the open transactions").click()
    expect(region(page, "Open transactions")).to_contain_text("pay")
    expect(listed_lag(page, "billing")).to_have_text("10")

    page.goto(cluster.url("#topic?name=orders"))
    page.get_by_role("button", name="Live tail").click()
    expect(region(page, "Records")).to_contain_text(
        "An open transaction holds partition 0 at offset 1 (10 offsets"
    )
    expect(region(page, "Partitions")).to_contain_text("held at 1")
    expect(values(page)).to_have_text(["first"])
    producer.commit_transaction(DEADLINE)
    expect(values(page)).to_have_count(11)
    expect(region(page, "Records")).not_to_contain_text("open transaction")


@pytest.mark.nodes(1, 3)
def test_unknown_lag_is_not_shown_as_zero(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "orders", "--partitions", "3", "--replicas", "1")
    lost = [one["leader"] for one in cluster.partitions("orders")].index(103)
    for partition in range(3):
        cluster.run("produce", "orders", "--partition", str(partition), stdin="a\nb\n")
    cluster.run("group", "reset", "whole", "--topic", "orders", "--to", "start")
    cluster.run("group", "reset", "stranded", "--topic", f"orders/{lost}", "--to", "start")

    with member_that_never_commits(cluster, "silent", "orders"):
        page.goto(cluster.url("#group?name=silent"))
        expect(region(page, "Partitions")).to_contain_text("the group has no commit there")
        expect(stat(page, "Lag")).to_have_text("unknown")
        page.goto(cluster.url("#groups"))
        expect(listed_lag(page, "silent")).to_have_text("unknown")
        expect(listed_lag(page, "whole")).to_have_text("6")

    cluster.kill(103)
    expect(listed_lag(page, "whole")).to_have_text("at least 4")
    expect(listed_lag(page, "stranded")).to_have_text("unknown")
    page.get_by_role("link", name="stranded").click()
    expect(stat(page, "Lag")).to_have_text("unknown")
    expect(region(page, "Partitions")).to_contain_text(f"unknown in orders/{lost}: no leader answers")
