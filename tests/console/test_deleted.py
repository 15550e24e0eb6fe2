"""The deleted topics, on the page of topics."""

from playwright.sync_api import Page, expect

from cluster import ConsoleCluster


def test_a_deleted_topic_is_listed_until_it_is_restored(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "orders", "--partitions", "12")
    page.goto(f"{cluster.url()}#topics")
    in_use = page.get_by_role("link", name="orders")
    deleted = page.get_by_role("region", name="Deleted topics")
    expect(in_use).to_be_visible()
    expect(deleted).to_be_hidden()

    cluster.run("topic", "delete", "orders")
    expect(deleted.get_by_role("row", name="orders 12")).to_be_visible()
    expect(in_use).to_have_count(0)

    cluster.run("topic", "restore", "orders")
    expect(in_use).to_be_visible()
    expect(deleted).to_be_hidden()
