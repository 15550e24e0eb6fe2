"""A stock Kafka Streams application, with `exactly_once_v2`, moves over halfway through its input."""

import re
from collections import Counter
from pathlib import Path

import pytest

from clients import send
from logs import Side, wait_for
from mirrors import Mirror
from raftline_testing.cli import ROOT
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Spawn, succeeds
from sources import NEWEST, Kafka, java

TEXT, COUNTS = "text", "text-counts"


def count_words(lines: list[str]) -> Counter[str]:
    return Counter(re.findall("[a-z]+", "\n".join(lines).lower()))


@pytest.mark.parametrize("kafka", [NEWEST], indirect=True)
def test_counts_are_exact(kafka: Kafka, cluster: Cluster, copy: Side, spawn: Spawn, tmp_path: Path) -> None:
    pages = sorted((ROOT / "docs").glob("*.md"))
    text = [line for page in pages for line in page.read_text().splitlines() if line]
    quarter = len(text) // 4

    def feed(side: Side, lines: list[str]) -> None:
        send(side.bootstrap, TEXT, [line.encode() for line in lines], enable_idempotence=True)

    def counts(side: Side) -> Counter[str]:
        application.lines()
        return Counter({(word or b"").decode(): int(n) for word, n in side.last_values(COUNTS).items()})

    for topic in (TEXT, COUNTS):
        kafka.create(topic, 3)
    mirror = Mirror(cluster, TEXT).create(kafka.bootstrap)
    application = spawn(*java(), "WordCount", kafka.bootstrap, TEXT, tmp_path / "state")
    feed(kafka.side, text[:quarter])
    wait_for(
        "the first quarter's counts", lambda: counts(kafka.side) == count_words(text[:quarter]), pause=0.5
    )

    # It is killed at work, so its own topics have records that are not counted yet, or not committed.
    repartition = f"{TEXT}-words-repartition"
    ends = kafka.side.offsets(repartition)
    feed(kafka.side, text[quarter : 2 * quarter - 50])
    wait_for("more words", lambda: kafka.side.offsets(repartition) != ends, pause=0.01)
    application.kill()
    feed(kafka.side, text[2 * quarter - 50 : 2 * quarter])

    dry_run = cluster.command("mirror", "promote", TEXT, "--dry-run")
    wait_for(lambda: mirror.refusal("promote", "--dry-run"), lambda: succeeds(*dry_run))
    assert len(mirror.verified()) == 4
    promoted = mirror.ask("promote")
    assert len(promoted["topics"]) == 4 and promoted["groups"] == 1

    application = spawn(*java(), "WordCount", cluster.bootstrap, TEXT, tmp_path / "state")
    feed(copy, text[2 * quarter :])
    expected = count_words(text)
    wait_for("all counts", lambda: counts(copy).total() >= expected.total(), pause=0.5)
    assert counts(copy) == expected
    assert expected.total() > 20_000
