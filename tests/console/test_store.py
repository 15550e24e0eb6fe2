"""The object store, on the overview."""

from pathlib import Path

from playwright.sync_api import Page, expect

from cluster import ConsoleCluster


def test_the_overview_shows_the_store_if_there_is_one(
    page: Page, cluster: ConsoleCluster, tmp_path: Path
) -> None:
    page.goto(cluster.url())
    store = page.get_by_role("region", name="Object store")
    expect(page.get_by_role("link", name="Broker 101").first).to_be_visible()
    expect(store).to_have_count(0)

    url = f"file://{tmp_path}/<b>store"
    cluster.kill(*cluster.running)
    cluster.broker_flags = cluster.controller_flags = ["--object-store", url]
    cluster.start_missing()
    cluster.run("cluster", "backup")
    expect(store).to_contain_text(url)
    expect(store).to_contain_text(" old")
