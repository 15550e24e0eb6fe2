"""Photographs the console of a busy cluster that has just lost a broker. Takes the folder to write to.

TEST_BINARY names another binary than target/debug/raftline.
"""

import math
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Literal

from playwright.sync_api import Page, sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from cluster import ConsoleCluster
from conftest import launch

TOPICS = {"orders": 96, "payments": 48, "clickstream": 128, "inventory": 24, "audit": 12}
GROUPS = {"billing": "orders", "shipping": "orders", "analytics": "clickstream"}
THEMES: list[Literal["dark", "light"]] = ["dark", "light"]
PAGES = ["overview", "topics", "topic?name=orders", "groups", "group?name=billing", "timeline"]


def feed(producer: subprocess.Popen[str], period: float) -> None:
    assert producer.stdin
    while producer.poll() is None:
        for _ in range(int(70 + 40 * math.sin(time.time() / period))):
            customer, cents = random.randrange(12), random.randrange(20_000)
            producer.stdin.write(f'customer-{customer}|{{"cents": {cents}, "note": "{"." * 300}"}}\n')
        producer.stdin.flush()
        time.sleep(0.1)


def photograph(cluster: ConsoleCluster, page: Page, folder: Path) -> None:
    page.goto(cluster.url())
    time.sleep(105)
    cluster.kill(105)
    time.sleep(12)
    for fragment in PAGES:
        page.goto(cluster.url(f"#{fragment}"))
        time.sleep(3)
        for theme in THEMES:
            page.emulate_media(color_scheme=theme)
            page.screenshot(path=folder / f"{fragment.split('?')[0]}-{theme}.png")


def main(folder: Path) -> None:
    clients: list[subprocess.Popen[str]] = []
    with tempfile.TemporaryDirectory() as data, ConsoleCluster(Path(data), brokers=5) as cluster:
        try:
            for topic, partitions in TOPICS.items():
                replicas = "2" if topic == "clickstream" else "3"
                cluster.run("topic", "create", topic, "--partitions", str(partitions), "--replicas", replicas)
            for topic, period in (("orders", 3.0), ("clickstream", 7.0)):
                command = cluster.command("produce", topic, "--key-separator", "|")
                clients.append(subprocess.Popen(command, stdin=subprocess.PIPE, text=True))
                threading.Thread(target=feed, args=(clients[-1], period), daemon=True).start()
            for group, topic in GROUPS.items():
                command = cluster.command("consume", topic, "--group", group)
                clients.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, text=True))
            with sync_playwright() as playwright:
                page = launch(playwright).new_page(viewport={"width": 1360, "height": 938})
                photograph(cluster, page, folder)
        finally:
            for client in clients:
                client.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
