"""Measures the costs of reading from a follower, of self-repair, and of tokens with the audit trail.

    TEST_BINARY=target/release/raftline target/ci/venv/bin/python tests/clients/benchmark.py

It needs the packages of requirements.txt, what `install` fetches, and 8 GB of disk. It takes about 8 minutes.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from confluent_kafka import KafkaError, Producer, TopicPartition

from clients import consumer
from raftline_testing.benchmarks import chosen_loads, report
from raftline_testing.cli import RAFTLINE, Cli
from raftline_testing.cluster import Cluster
from raftline_testing.provider import Provider, TokenCluster
from raftline_testing.secured import SCRAM_512, login_flags
from raftline_testing.waiting import DEADLINE, Patience, until
from zones import rack_bytes_fetched

TOPIC, RECORD = "measured", os.urandom(1024)
PRODUCER = {"enable.idempotence": True, "acks": "all", "linger.ms": 0, "socket.nagle.disable": True}
LEADER, FOLLOWER, KILLED = 101, 102, 105
# In records a second.
ZONES_RATE, REPAIR_RATE = 200, 1000
WARM_UP_RECORDS = 100
REPAIR_PARTITIONS, BACKLOG_RECORD_BYTES = 30, 100_000
SINGLE_RATE, TOKEN_LIFETIME_S, TOKENS_TARGET = 500, 300, 0.03


@dataclass(frozen=True)
class Sizes:
    zones_turns: int
    zones_records: int
    repair_turns: int
    backlog_bytes: int
    usual_seconds: int
    repair_after: str
    tokens_turns: int
    bulk_records: int
    single_records: int


FULL = Sizes(5, 1000, 3, 2 * 10**9, 10, "5s", 9, 400_000, 1000)
QUICK = Sizes(1, 50, 1, 10**7, 1, "1s", 1, 2000, 100)


def p99(delays: list[float]) -> float:
    return sorted(delays)[len(delays) * 99 // 100]


def listed(figures: list[float], digits: int = 2) -> str:
    return ", ".join(f"{figure:.{digits}f}" for figure in figures)


class DefaultCluster(Cluster):
    controller_flags = broker_flags = ()


class RackedCluster(DefaultCluster):
    """Each broker is alone in a rack, which has the broker's id for a name."""

    def node_flags(self, node: int) -> list[str]:
        return [f"--rack={node}"] if node in self.brokers else []

    def fetched_within_rack(self, broker: int) -> int:
        with closing(HTTPConnection(self.addresses[broker], timeout=DEADLINE)) as connection:
            connection.request("GET", "/metrics")
            return rack_bytes_fetched(connection.getresponse().read().decode(), "same")


def time_arrivals(cluster: RackedCluster, producer: Producer, broker: int, records: int) -> list[float]:
    """In ms, from sending each record, one at a time, until a reader in this broker's rack has it."""
    reader = consumer(cluster.bootstrap, "unused", client_rack=str(broker), socket_nagle_disable=True)
    _, end = reader.get_watermark_offsets(TopicPartition(TOPIC, 0), DEADLINE)
    reader.assign([TopicPartition(TOPIC, 0, end)])

    def time_one() -> float:
        time.sleep(1 / ZONES_RATE)
        began = time.monotonic()
        producer.produce(TOPIC, RECORD)
        message = reader.poll(DEADLINE)
        delay = time.monotonic() - began
        assert message is not None and not message.error() and producer.flush(DEADLINE) == 0
        return 1000 * delay

    for _ in range(WARM_UP_RECORDS):
        time_one()
    before = cluster.fetched_within_rack(broker)
    delays = [time_one() for _ in range(records)]
    served = cluster.fetched_within_rack(broker) - before
    assert served >= records * len(RECORD), f"broker {broker} served only {served} bytes of its turn"
    reader.close()
    return delays


def zones(folder: Path, sizes: Sizes) -> None:
    """The turns alternate on one partition, between a reader of its leader and a reader of a follower."""
    turns: dict[int, list[list[float]]] = {FOLLOWER: [], LEADER: []}
    with RackedCluster(folder).started() as cluster:
        cluster.run("topic", "create", TOPIC, "--partitions=1", "--replicas=3")
        cluster.run("topic", "alter", TOPIC, "--partition=0", "--assign=101,102,103")
        until(lambda: cluster.partitions(TOPIC)[0]["leader"] == LEADER)
        producer = Producer({"bootstrap.servers": cluster.bootstrap, **PRODUCER})
        for broker in [LEADER, FOLLOWER] * sizes.zones_turns:
            turns[broker].append(time_arrivals(cluster, producer, broker, sizes.zones_records))
        producer.close()

    def compare(figures: list[list[float]]) -> tuple[str, float]:
        follower, leader = map(statistics.median, figures)
        detail = " and ".join(map(listed, figures))
        return f"{follower:.2f} ms against {leader:.2f} ms; turns {detail}", follower - leader

    figure, excess = compare([[statistics.median(turn) for turn in own] for own in turns.values()])
    report("A follower's reader against the leader's: median", figure, "within 1 ms", excess <= 1)
    figure, _ = compare([[p99(turn) for turn in own] for own in turns.values()])
    report("A follower's reader against the leader's: p99", figure)


class SteadyProducer:
    """Latency counts from when a record was due, so that a stall shows in every record that it held up."""

    def __init__(self, bootstrap: str) -> None:
        # It would log each attempt to reach the killed broker.
        self._producer = Producer({"bootstrap.servers": bootstrap, "log_level": 2, **PRODUCER})
        self._has_ended = threading.Event()
        self._acknowledged: list[tuple[float, float]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        # The producer gets its id and its connections before anything is timed.
        for partition in range(REPAIR_PARTITIONS):
            self._producer.produce(TOPIC, RECORD, partition=partition)
        assert self._producer.flush(DEADLINE) == 0
        with ThreadPoolExecutor() as pool:
            sending, polling = pool.submit(self._send), pool.submit(self._poll)
            try:
                yield
            finally:
                self._has_ended.set()
        polling.result()
        assert self._producer.flush(DEADLINE) == 0 and len(self._acknowledged) == sending.result()
        self._producer.close()

    def latencies(self, start: float, end: float) -> list[float]:
        """In ms, of the records that were due between these times."""
        return [1000 * (done - due) for due, done in self._acknowledged if start <= due < end]

    def _send(self) -> int:
        began, sent = time.monotonic(), 0
        while not self._has_ended.is_set():
            due = began + sent / REPAIR_RATE
            time.sleep(max(0, due - time.monotonic()))
            on_delivery = partial(self._on_delivery, due)
            self._producer.produce(TOPIC, RECORD, partition=sent % REPAIR_PARTITIONS, on_delivery=on_delivery)
            sent += 1
        return sent

    def _poll(self) -> None:
        while not self._has_ended.is_set():
            self._producer.poll(0.1)

    def _on_delivery(self, due: float, error: KafkaError | None, _: object) -> None:
        assert not error, error
        self._acknowledged.append((due, time.monotonic()))


def repair_once(cluster: Cluster, sizes: Sizes) -> tuple[float, float, float]:
    """The usual p99 and that during the repair, in ms, and the repair's length in seconds."""
    cluster.run("topic", "create", TOPIC, f"--partitions={REPAIR_PARTITIONS}", "--replicas=3")
    backlog = [f"--size={BACKLOG_RECORD_BYTES}", f"--records={sizes.backlog_bytes // BACKLOG_RECORD_BYTES}"]
    cluster.run("bench", "produce", f"--topic={TOPIC}", *backlog)
    os.sync()
    wait_for = Patience(pause=0.2).wait_for

    def state() -> tuple[int, int, int]:
        """The replicas of the broker that is killed, and the partitions that move and that lack a replica."""
        status = cluster.ask(cluster.brokers[0], "cluster", "status")
        (held,) = (broker["replicas"] for broker in status["brokers"] if broker["id"] == KILLED)
        return held, status["moving_partitions"], status["under_replicated_partitions"]

    # The last time at which nothing had moved.
    repair_start = 0.0

    def has_begun() -> bool:
        nonlocal repair_start
        asked_at = time.monotonic()
        if (now := state())[0] == held and now[1] == 0:
            repair_start = asked_at
            return False
        return True

    held, producer = state()[0], SteadyProducer(cluster.bootstrap)
    with producer.running():
        usual_start = time.monotonic() + sizes.usual_seconds / 5
        usual_end = usual_start + sizes.usual_seconds
        # The status is asked for throughout, so that its cost is in both figures.
        wait_for("the usual turn ends", lambda: state() == (held, 0, 0) and time.monotonic() > usual_end)
        cluster.kill(KILLED)
        repair_start = time.monotonic()
        cluster.cli(cluster.brokers[0]).run(
            "cluster", "config", "set", f"auto.repair.after.ms={sizes.repair_after}"
        )
        wait_for("the first move", has_begun)
        wait_for("full replication", lambda: state()[::2] == (0, 0))
        repair_end = time.monotonic()
    usual, during = producer.latencies(usual_start, usual_end), producer.latencies(repair_start, repair_end)
    return p99(usual), p99(during), repair_end - repair_start


def repair(folder: Path, sizes: Sizes) -> None:
    # Four brokers copy on one machine. At a quarter of the default, that bears what one would on its own.
    for throttle in ("default", "16MiB"):
        repair_at(throttle, folder, sizes)


def repair_at(throttle: str, folder: Path, sizes: Sizes) -> None:
    """Each turn has a new cluster of five brokers, which is measured whole and then while it is repaired."""
    turns = []
    for _ in range(sizes.repair_turns):
        with (
            tempfile.TemporaryDirectory(dir=folder) as own,
            DefaultCluster(Path(own), brokers=(101, 102, 103, 104, KILLED)).started() as cluster,
        ):
            cluster.run("cluster", "moves", "--throttle", throttle)
            turns.append(repair_once(cluster, sizes))
    usuals, durings, seconds = map(list, zip(*turns, strict=True))
    usual, during = statistics.median(usuals), statistics.median(durings)
    figure = f"{during:.2f} ms against {usual:.2f} ms; turns {listed(durings)} and {listed(usuals)}"
    report(f"Producers' p99 during a repair, throttle {throttle}", figure, "under twice", during < 2 * usual)
    report("From the first move to full replication", f"{statistics.median(seconds):.1f} s")


class DefaultTokenCluster(TokenCluster):
    controller_flags = broker_flags = ()


def bench(cluster: TokenCluster, cli: Cli, partitions: int, *load: str) -> Any:
    """Runs `raftline bench` on a new topic, whose disk space is then freed."""
    cluster.change(f"topic create {TOPIC} --partitions={partitions} --replicas=3")
    os.sync()
    figures = cli.ask("bench", *load, f"--topic={TOPIC}")
    cluster.run("topic", "delete", TOPIC, "--purge", "--yes")
    return figures


def tokens_once(cluster: TokenCluster, sizes: Sizes, has_token: bool) -> tuple[float, float, float]:
    """The bulk rate in MB/s, and a single record's p50 and p99 in ms."""
    cluster.change(f"cluster config set audit.enable={str(has_token).lower()}")
    password = login_flags(cluster.certs, "person", cluster.password_file)
    cli = Cli(RAFTLINE, cluster.bootstrap, cluster.token_flags("service") if has_token else password)
    single = bench(cluster, cli, 1, "latency", f"--rate={SINGLE_RATE}", f"--records={sizes.single_records}")
    bulk = bench(cluster, cli, 12, "produce", f"--records={sizes.bulk_records}")
    return bulk["mb_per_s"], single["latency_ms"]["p50"], single["latency_ms"]["p99"]


def tokens(folder: Path, sizes: Sizes) -> None:
    """The turns alternate on one cluster: a token with the audit trail, and a password without it."""
    turns: dict[bool, list[tuple[float, float, float]]] = {True: [], False: []}
    with (
        Provider(folder, TOKEN_LIFETIME_S, ["team"]) as provider,
        DefaultTokenCluster(folder, provider).started() as cluster,
    ):
        # Neither is an administrator, so that ACLs are checked for both.
        cluster.enrol("person", SCRAM_512, f"read,write --topic {TOPIC}")
        cluster.change(f"acl allow Group:team read,write --topic {TOPIC}")
        # A warm-up, which also creates the audit trail's topic.
        tokens_once(cluster, sizes, True)
        for turn in range(sizes.tokens_turns):
            for has_token in (False, True) if turn % 2 == 0 else (True, False):
                turns[has_token].append(tokens_once(cluster, sizes, has_token))
        assert provider.keys_used_for("service") and cluster.run("audit", "--by=service")

    measures = [("bulk write", "MB/s", 1), ("single record, p50", "ms", 3), ("single record, p99", "ms", 3)]
    for index, (what, unit, digits) in enumerate(measures):
        figures = [[turn[index] for turn in own] for own in turns.values()]
        token, password = map(statistics.median, figures)
        cost = 1 - token / password if unit == "MB/s" else token / password - 1
        detail = " and ".join(listed(own, digits) for own in figures)
        figure = f"{token:.{digits}f} against {password:.{digits}f} {unit}, a cost of {cost:.1%}"
        target = "" if what.endswith("p99") else f"under {TOKENS_TARGET:.0%}"
        report(
            f"Tokens and the audit trail: {what}", f"{figure}; turns {detail}", target, cost < TOKENS_TARGET
        )


def main() -> None:
    for load, folder, options in chosen_loads(__doc__, [zones, repair, tokens]):
        load(folder, QUICK if options.quick else FULL)


if __name__ == "__main__":
    main()
