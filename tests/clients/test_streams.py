"""A stock Kafka Streams application, with `exactly_once_v2`, on a cluster that has three controllers."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from clients import read_all, send
from processes import HERE, JAVA
from raftline_testing.cluster import BROKERS, Cluster
from raftline_testing.processes import Spawn
from raftline_testing.waiting import until

PARTITIONS = 3


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("streams"), controllers=(1, 2, 3)).started() as cluster:
        yield cluster


def count_words(lines: list[str]) -> Counter[str]:
    return Counter(word for line in lines for word in re.findall("[a-z]+", line.lower()))


def test_counts_are_exact_though_everything_is_killed(cluster: Cluster, spawn: Spawn, tmp_path: Path) -> None:
    pages = sorted((HERE.parents[1] / "docs").glob("*.md"))
    text = [line for page in pages for line in page.read_text().splitlines() if line]
    for topic in ("text", "text-counts"):
        cluster.run("topic", "create", topic, "--partitions", str(PARTITIONS))
    command = [*JAVA, "WordCount", cluster.bootstrap, "text", tmp_path / "state"]
    application = spawn(*command)

    def counts() -> dict[str, int]:
        """The latest committed count of each word."""
        application.lines()
        updates = read_all(cluster.bootstrap, "text-counts", PARTITIONS, isolation_level="read_committed")
        return {(one.key() or b"").decode(): int(one.value() or 0) for one in updates}

    def running() -> list[dict[str, int]]:
        return json.loads(cluster.run("transaction", "list", "--json"))["transactions"]

    def restart_application() -> None:
        nonlocal application
        application.kill()
        application = spawn(*command)

    def kill_active_controller() -> None:
        cluster.kill(cluster.ask(BROKERS[0], "cluster", "status")["active_controller"])

    # One of the brokers coordinates the transactions, and one the group.
    faults: list[Callable[[], object]] = [partial(cluster.kill, node) for node in BROKERS]
    faults += [restart_application, kill_active_controller, restart_application]
    sent = 0

    def feed(lines: int) -> None:
        nonlocal sent
        records = [line.encode() for line in text[sent : sent + lines]]
        send(cluster.bootstrap, "text", records, enable_idempotence=True)
        sent += len(records)

    def is_within_a_transaction() -> bool:
        assert sent < len(text), "no transaction was ever seen open"
        feed(2)
        return bool(running())

    feed(100)
    until(counts)
    for fault in faults:
        feed(150)
        until(is_within_a_transaction)
        fault()
        feed(50)
        # It must get on while the node is still down.
        until(lambda: sum(counts().values()) >= count_words(text[:sent]).total())
        assert counts() == count_words(text[:sent])
        cluster.start_missing()

    feed(len(text))
    expected = count_words(text)
    until(lambda: sum(counts().values()) >= expected.total())
    assert counts() == expected
    assert expected.total() > 20_000
    topics = cluster.run("topic", "list")
    assert "text-words-repartition" in topics and "-changelog" in topics
