"""Searching a topic."""

import json
import re
import time

import pytest
from playwright.sync_api import Locator, Page, expect

from clients import lines
from cluster import ConsoleCluster, SecuredConsoleCluster
from parts import MARKUP, region, rows, values
from raftline_testing.secured import SCRAM_512


def status(page: Page) -> Locator:
    return region(page, "Search").get_by_role("status")


def search(page: Page, is_pattern: bool = False, **conditions: str) -> None:
    form = region(page, "Search")
    for name in ("key", "text", "header", "partitions", "from", "until"):
        form.get_by_role("textbox", name=name.capitalize()).fill(conditions.get(name, ""))
    form.get_by_role("checkbox", name="Pattern").set_checked(is_pattern)
    form.get_by_role("button", name="Search").click()


@pytest.mark.nodes(1, 3)
def test_a_record_is_found_by_its_key_among_200_000(page: Page, cluster: ConsoleCluster) -> None:
    cluster.run("topic", "create", "orders", "--partitions", "12")
    orders = lines(f'order-{n}|{{"number":{n},"items":["tea","milk"]}}' for n in range(200_000))
    cluster.run("produce", "orders", "--key-separator", "|", stdin=orders)
    page.goto(cluster.url("#topic?name=orders"))
    search(page, key="order-12345")
    expect(page).to_have_url(cluster.url("#topic?name=orders&key=order-12345"))
    page.reload()
    expect(status(page)).to_contain_text(re.compile("Done.*1 match in 200,000 of 200,000 offsets"))
    expect(values(page, "Search")).to_have_text(['{"number":12345,"items":["tea","milk"]}'])

    rows(page, "Search").get_by_role("link").click()
    expect(page).to_have_url(re.compile(r"name=orders&partition=\d+&record=\d+$"))
    expect(region(page, "Records").locator("[aria-current]")).to_contain_text('"number": 12345,')
    page.go_back()
    rows(page, "Search").click()
    expect(region(page, "Search")).to_contain_text('"number": 12345,')


def test_each_condition_narrows_a_search_and_a_bad_one_is_explained(
    page: Page, cluster: ConsoleCluster
) -> None:
    cluster.run("topic", "create", "notes", "--partitions", "2", "--set", "retention.ms=-1")
    now = int(time.time() * 1000)
    records = [
        {"value": "a.c", "partition": 0, "timestamp": 1_577_836_800_000},
        {
            "value": "abc",
            "partition": 0,
            "timestamp": now - 7_200_000,
            "headers": [{"key": "via", "value": "x=1"}],
        },
        {"value": MARKUP, "partition": 0, "timestamp": now, "headers": [{"key": "via", "value": "y"}]},
        {"value": "other", "partition": 1, "timestamp": 1_600_000_000_000},
    ]
    cluster.run("produce", "notes", "--json", stdin=lines(map(json.dumps, records)))
    page.goto(cluster.url("#topic?name=notes"))
    for is_pattern, conditions, found in [
        (False, {"text": "a.c"}, ["a.c"]),
        (True, {"text": "^a.c$"}, ["a.c", "abc"]),
        (False, {"header": "via=x=1"}, ["abc"]),
        (False, {"header": "via"}, ["abc", MARKUP]),
        (False, {"from": "1", "until": "2"}, ["abc"]),
        (False, {"from": "1h 30m"}, [MARKUP]),
        (False, {"until": "2020-01-01T00:00:01Z"}, ["a.c"]),
        (False, {"partitions": "1"}, ["other"]),
    ]:
        search(page, is_pattern, **conditions)
        expect(values(page, "Search")).to_have_text(found)
        expect(status(page)).to_contain_text("Done")
        expect(page.locator("main img, #injected")).to_have_count(0)

    for conditions, told in [
        ({"key": "absent"}, "No record matches"),
        ({"from": "soon"}, '"soon" is not a moment'),
        ({"until": "2026-02-30"}, "no such date"),
        ({"from": "3", "until": "1"}, "ends before it starts"),
        ({"partitions": "7"}, "no partition 7"),
        ({"partitions": "x"}, "not a partition's number"),
        ({"text": "(a"}, "unclosed group"),
    ]:
        search(page, True, **conditions)
        expect(region(page, "Search")).to_contain_text(told)
        expect(page.get_by_role("button", name="Continue")).to_have_count(0)


@pytest.mark.secured
def test_a_search_that_stops_breaks_and_pauses_gives_each_match_once(
    page: Page, cluster: SecuredConsoleCluster
) -> None:
    cluster.run("topic", "create", "orders", "--partitions", "3")
    for batch in range(30):
        orders = lines(f"{n}|match-{n} {'x' * 1000}" for n in range(batch * 10, batch * 10 + 10))
        cluster.run("produce", "orders", "--key-separator", "|", stdin=orders)
    cluster.enrol("ann", SCRAM_512, "read --topic orders")
    # At this rate the search would take five minutes.
    cluster.change("user quota ann --fetch 1KiB")
    page.goto(cluster.url("#topic?name=orders&text=match"))
    expect(status(page)).to_contain_text(re.compile(r"Searching[1-9]\d* match"))
    page.get_by_role("button", name="Stop").click()
    expect(status(page)).to_contain_text("Stopped")

    page.get_by_role("button", name="Continue").click()
    expect(status(page)).to_contain_text("Searching")
    cluster.kill(101)
    expect(region(page, "Search")).to_contain_text("does not answer")
    cluster.start_missing()
    cluster.change("user quota ann --fetch 1GiB")
    for state in ("Paused", "Done"):
        page.get_by_role("button", name="Continue").click()
        expect(status(page)).to_contain_text(state)
    found = [text.split()[0] for text in values(page, "Search").all_text_contents()]
    assert sorted(found) == sorted(f"match-{n}" for n in range(300))
