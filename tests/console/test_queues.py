"""Share groups in the list of groups, and a queue's own page."""

import re

from playwright.sync_api import Page, expect

from cluster import ConsoleCluster
from parts import region, stat


def test_a_queue_shows_what_waits_and_its_settings(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "jobs", "--partitions", "1")
    cluster.run("group", "config", "workers", "set", "share.record.lock.duration.ms=2m")
    cluster.run("produce", "jobs", stdin="job\n" * 7)
    cluster.run("consume", "jobs", "--queue", "workers", "--max", "2")

    page.goto(cluster.url("#groups"))
    cells = region(page, "Queues").get_by_role("row", name="workers").get_by_role("cell")
    expect(cells).to_have_text(["workers", "5", "0", re.compile(r"\d+ m?s$"), "0"])
    region(page, "Queues").get_by_role("link", name="workers").click()
    for name, value in [("Protocol", "share"), ("Waiting", "5"), ("In flight", "0"), ("Dead", "0")]:
        expect(stat(page, name)).to_have_text(value)
    expect(region(page, "Partitions")).to_contain_text("jobs/0")
    lock = region(page, "Settings").get_by_role("row").filter(has_text="lock.duration").get_by_role("cell")
    expect(lock).to_have_text(["share.record.lock.duration.ms", "2m", "group"])
