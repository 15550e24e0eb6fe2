"""Paging, tailing and opening records."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from clients import begin, lines, transactor
from cluster import ConsoleCluster
from parts import region, rows, values
from raftline_testing.waiting import DEADLINE, until


def walk(page: Page, button: str) -> list[list[str]]:
    """Presses the button until it is disabled. Returns each page's first words, oldest first."""
    records, pages = region(page, "Records"), []
    link = records.locator("a.button", has_text=re.compile(f"^{button}$"))
    while True:
        expect(link).to_be_visible()
        expect(records).not_to_have_attribute("aria-busy", "true")
        pages.append([text.split()[0] for text in reversed(values(page).all_text_contents())])
        if link.get_attribute("href") is None:
            return pages
        assert len(pages) < 100, f"{button} never ends"
        press(page, button)


def press(page: Page, button: str) -> None:
    """Returns once the new page has been asked for."""
    with page.expect_request("**/api/records?*"):
        region(page, "Records").get_by_role("link", name=button, exact=True).click()


def page_both_ways(page: Page, cluster: ConsoleCluster, topic: str) -> tuple[list[str], list[str]]:
    """All the records, oldest first: as Older gives them, and as Newer does."""
    page.goto(cluster.url(f"#topic?name={topic}"))
    backward = [word for one in reversed(walk(page, "Older")) for word in one]
    with page.expect_request("**/api/records?*"):
        page.goto(cluster.url(f"#topic?name={topic}&offset=0"))
    return backward, [word for one in walk(page, "Newer") for word in one]


def test_paging_gives_each_large_record_once(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "large", "--partitions", "1")
    cluster.run("produce", "large", stdin=lines(f"{n} {'x' * 100_000}" for n in range(100)))
    page.goto(cluster.url("#topic?name=large"))
    expect(values(page).first).to_contain_text("99 x")
    expected = [str(n) for n in range(100)]
    assert page_both_ways(page, cluster, "large") == (expected, expected)


def test_paging_gives_each_record_of_a_compacted_topic_once(page: Page, cluster: ConsoleCluster) -> None:
    settings = ["cleanup.policy=compact", "segment.bytes=1024", "min.cleanable.dirty.ratio=0"]
    cluster.run("topic", "create", "latest", "--partitions", "1", *(f"--set={one}" for one in settings))
    # Each record with a key of its own is followed by a gap, and the last gap is wide.
    keys = [f"own-{n}" if n % 30 == 0 and n < 3600 else "shared" for n in range(50_000)]
    cluster.run(
        "produce", "latest", "--key-separator", "|", stdin=lines(f"{key}|{n}" for n, key in enumerate(keys))
    )
    cluster.run("produce", "latest", "--key-separator", "|", stdin=f"end|last {'x' * 2000}\n")
    expected = [*map(str, range(0, 3600, 30)), "49999", "last"]
    until(
        lambda: (
            cluster.run("consume", "latest", "--from-beginning", "--until-end").count("\n") == len(expected)
        )
    )
    assert page_both_ways(page, cluster, "latest") == (expected, expected)

    page.goto(cluster.url("#topic?name=latest&partition=0&record=31"))
    expect(region(page, "Records")).to_contain_text("no record at offset 31: it was removed by compaction")


def test_paging_crosses_a_compacted_gap_at_the_end_of_a_log(page: Page, cluster: ConsoleCluster) -> None:
    settings = [
        "cleanup.policy=compact",
        "segment.ms=100",
        "min.cleanable.dirty.ratio=0",
        "delete.retention.ms=0",
    ]
    cluster.run("topic", "create", "latest", "--partitions", "1", *(f"--set={one}" for one in settings))
    cluster.run("produce", "latest", "--key-separator", "|", stdin="a|kept\n")
    tombstones = lines(json.dumps({"key": f"gone-{n}", "value": None}) for n in range(200))
    cluster.run("produce", "latest", "--json", stdin=tombstones)
    until(lambda: cluster.run("consume", "latest", "--from-beginning", "--until-end") == "kept\n")
    assert page_both_ways(page, cluster, "latest") == (["kept"], ["kept"])


def test_paging_gives_each_committed_record_once(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "payments", "--partitions", "1")
    producer, expected = transactor(cluster, "pay"), []
    for number in range(3):
        kept = [f"kept-{number}-{n}" for n in range(45)]
        begin(producer, "payments", kept)
        producer.commit_transaction(DEADLINE)
        expected += kept
        begin(producer, "payments", [f"aborted {'x' * 10_000}"] * 200)
        producer.abort_transaction(DEADLINE)
    page.goto(cluster.url("#topic?name=payments"))
    expect(values(page).first).to_have_text("kept-2-44")
    assert page_both_ways(page, cluster, "payments") == (expected, expected)


def test_paging_through_all_partitions_gives_each_record_once(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "wide", "--partitions", "5", "--set", "retention.ms=-1")
    # Times repeat, and do not rise with the offsets. The last partition is empty.
    records = [
        {"value": str(n), "partition": n % 7 % 4, "timestamp": 1_000_000 + n * 37 % 100} for n in range(230)
    ]
    cluster.run("produce", "wide", "--json", stdin=lines(map(json.dumps, records)))
    for found in page_both_ways(page, cluster, "wide"):
        assert sorted(map(int, found)) == list(range(230))


def test_a_record_has_an_address_and_a_900_kb_value_is_read_to_its_end(
    page: Page, cluster: ConsoleCluster
) -> None:
    cluster.run("topic", "create", "docs", "--partitions", "1")
    value = "".join(f"word-{n:07} " for n in range(69_300)) + "THE END"
    headers = [f"--header=h{n}=v{n}" for n in range(40)]
    cluster.run("produce", "docs", *headers, stdin=f"before\n{value}\n")
    cluster.run("produce", "docs", stdin=lines(map(str, range(45))))
    page.goto(cluster.url("#topic?name=docs"))
    rows(page).get_by_role("link", name="1", exact=True).click()
    expect(page).to_have_url(cluster.url("#topic?name=docs&partition=0&record=1"))

    cluster.run("produce", "docs", stdin=lines(map(str, range(200))))
    page.reload()
    marked = region(page, "Records").locator("[aria-current]")
    shown = marked.get_by_role("group", name="Value", exact=True)
    expect(shown).to_be_in_viewport()
    assert len(value) > 900_000 and shown.text_content() == value
    expect(marked.get_by_role("group", name="Header")).to_have_text([f"v{n}" for n in range(40)])
    with page.expect_download() as download:
        marked.get_by_role("link", name="Download Value").click()
    assert download.value.suggested_filename == "docs-0-1.value"
    assert Path(download.value.path()).read_text() == value
    shown.press("End")
    until(
        lambda: shown.evaluate(
            "one => one.scrollTop > 0 && one.scrollTop + one.clientHeight >= one.scrollHeight - 1"
        )
    )


def test_json_is_indented_and_otherwise_unchanged(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "events", "--partitions", "1")
    stored = r'{"id":12345678901234567890, "id":1.10,"s":"a, \"{b\\","e":{ },"l":[1e400,[],"\u00e9"]}'
    deep = "[" * 100_000 + "]" * 100_000
    records = [{"value": '{"broken": '}, {"value": deep}, {"value": {"base64": "AAH/"}}, {"value": stored}]
    cluster.run("produce", "events", "--json", stdin=lines(map(json.dumps, records)))
    shown = page.get_by_role("group", name="Value", exact=True)

    def value_at(offset: int) -> str | None:
        page.goto(cluster.url(f"#topic?name=events&partition=0&record={offset}"))
        expect(page.locator("[aria-current] summary a")).to_have_text(str(offset))
        return shown.text_content()

    assert [value_at(offset) for offset in range(3)] == ['{"broken": ', deep, "00 01 ff"]
    with page.expect_download() as download:
        page.get_by_role("link", name="Download Value").click()
    assert Path(download.value.path()).read_bytes() == b"\x00\x01\xff"
    indented = r"""{
  "id": 12345678901234567890,
  "id": 1.10,
  "s": "a, \"{b\\",
  "e": {},
  "l": [
    1e400,
    [],
    "\u00e9"
  ]
}"""
    assert value_at(3) == indented
    page.get_by_role("checkbox", name="As stored").check()
    assert shown.text_content() == stored
    page.get_by_role("checkbox", name="As stored").uncheck()


def test_a_tail_starts_over_when_its_topic_is_created_again(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "orders", "--partitions", "1")
    cluster.run("produce", "orders", stdin="old-0\nold-1\n")
    page.goto(cluster.url("#topic?name=orders"))
    page.get_by_role("button", name="Live tail").click()
    cluster.run("produce", "orders", stdin="old-2\n")
    expect(values(page)).to_have_text(["old-2", "old-1", "old-0"])

    # The page must notice even if it never sees the name unused.
    page.context.set_offline(True)
    cluster.run("topic", "delete", "orders")
    cluster.run("topic", "create", "orders", "--partitions", "1")
    cluster.run("produce", "orders", stdin=lines(f"new-{n}" for n in range(5)))
    page.context.set_offline(False)
    expect(values(page)).to_have_text([f"new-{n}" for n in reversed(range(5))])
    expect(region(page, "Records")).to_contain_text("deleted and created again")

    cluster.run("topic", "delete", "orders")
    expect(page.get_by_text("does not exist")).to_have_count(2)
    expect(page.locator("main")).not_to_contain_text(re.compile("new-|healthy|retention"))


@pytest.mark.nodes(1, 2)
def test_a_topics_page_follows_an_outage_and_its_end(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "orders", "--partitions", "2", "--replicas", "1")
    lost = [one["leader"] for one in cluster.partitions("orders")].index(102)
    cluster.run("produce", "orders", "--partition", str(lost), stdin="kept\n")
    page.goto(cluster.url("#topic?name=orders"))
    expect(values(page)).to_have_text(["kept"])
    cluster.kill(102)
    expect(region(page, "Records")).to_contain_text(f"No leader answers for partition {lost}")

    page.reload()
    expect(region(page, "Records")).to_contain_text(f"No leader answers for partition {lost}")
    cluster.launch(102)
    expect(values(page)).to_have_text(["kept"])
    expect(page.locator("main")).not_to_contain_text(re.compile("No leader|offline"))

    # With no quorum, the metadata goes on naming a leader that has died.
    cluster.kill(1)
    cluster.kill(102)
    expect(page.locator(".title .badge")).to_have_text("unknown")
    expect(region(page, "Partitions").get_by_role("row").nth(1 + lost)).to_contain_text("silent")
