"""Writers and readers, on the Rust client and on librdkafka, that must ride out every fault."""

import re
import signal
import sys
import threading
from functools import partial
from pathlib import Path

from cluster import Cluster
from commands import run, wait_for
from history import Keeps, Sighting, key_of, parse, value_of
from raftline_testing.processes import Process
from raftline_testing.waiting import Failure

PARTITIONS = 3
BURSTS_PER_SECOND = 4
TOPICS = {
    "kept": (Keeps.ALL, ""),
    "trimmed": (Keeps.NEWEST, "--set segment.bytes=64KiB --set retention.bytes=128KiB"),
    "compacted": (Keeps.LAST_OF_EACH_KEY, "--set segment.bytes=64KiB --set cleanup.policy=compact"),
}
CLIENTS = ("rust", "kafka")
QUEUE = "queue"
KAFKA_CLIENT = [sys.executable, str(Path(__file__).with_name("kafka_client.py"))]


class Client:
    def __init__(self, cluster: Cluster, name: str, command: list[str]) -> None:
        self.name = name
        self.process = Process(cluster.work / name, command)
        self.output, self.log = self.process.out, self.process.log

    def check_running(self) -> None:
        if self.process.has_exited():
            raise Failure(f"{self.name} gave up: {self.log.read_text()[-1000:]}")

    def expect_success(self) -> None:
        wait_for(f"{self.name} to exit", self.process.has_exited)
        if self.process.wait() != 0:
            raise Failure(f"{self.name} failed: {self.log.read_text()[-1000:]}")


class Writer(Client):
    """It succeeds only if every record was acknowledged."""

    def __init__(self, cluster: Cluster, client: str, topic: str, rate: int) -> None:
        rust = cluster.command(f"produce {topic} --key-separator :")
        kafka = [*KAFKA_CLIENT, "produce", cluster.bootstrap, topic]
        super().__init__(cluster, f"{client}-writer-{topic}", rust if client == "rust" else kafka)
        self.client, self.topic, self.sent = client, topic, 0
        self._stop = threading.Event()
        self._feeder = threading.Thread(target=self._feed, args=[rate // BURSTS_PER_SECOND], daemon=True)
        self._feeder.start()

    def _feed(self, burst: int) -> None:
        with self.process.stdin:
            while not self._stop.wait(1 / BURSTS_PER_SECOND):
                numbers = range(self.sent, self.sent + burst)
                self.sent += burst
                self.process.write(f"{key_of(self.client, n)}:{value_of(self.client, n)}" for n in numbers)

    def finish(self) -> None:
        self._stop.set()
        self.expect_success()


class Reader(Client):
    def __init__(self, cluster: Cluster, client: str, topic: str, group: str = "") -> None:
        membership = f"--group {group} --session-timeout 6s" if group else ""
        source = f"--queue {QUEUE}" if client == QUEUE else f"--from-beginning {membership}"
        rust = cluster.command(f"consume {topic} --json {source}")
        kafka = [*KAFKA_CLIENT, "consume", cluster.bootstrap, topic, group]
        name = f"{client}-{'member' if group else 'reader'}-{topic}"
        super().__init__(cluster, name, kafka if client == "kafka" else rust)
        self.topic, self.group = topic, group
        self.ends: dict[int, int] = {}
        self._highest: dict[tuple[str, int], int] = {}
        self._position = 0

    def follow(self) -> None:
        with self.output.open("rb") as output:
            output.seek(self._position)
            lines = output.read().split(b"\n")[:-1]
        for line in lines:
            self._position += len(line) + 1
            partition, offset, writer, number = parse(line)
            self.ends[partition] = max(offset + 1, self.ends.get(partition, 0))
            self._highest[writer, partition] = max(number, self._highest.get((writer, partition), 0))

    def lacks(self, marks: dict[str, int]) -> list[tuple[str, int]]:
        """The writers and partitions of which it has no record at or past the writer's mark."""
        self.follow()
        return [
            (writer, partition)
            for writer, mark in marks.items()
            for partition in range(PARTITIONS)
            if self._highest.get((writer, partition), -1) < mark
        ]


class Workload:
    def __init__(self, cluster: Cluster, rate: int) -> None:
        self.cluster = cluster
        for topic, (_, settings) in TOPICS.items():
            run(*cluster.command(f"topic create {topic} --partitions {PARTITIONS} --replicas 3 {settings}"))
        self.kept_id: str = wait_for("a topic", lambda: cluster.ask("topic describe kept"))["id"]
        self.writers = [Writer(cluster, client, topic, rate) for client in CLIENTS for topic in TOPICS]
        self.readers = [Reader(cluster, client, topic) for client in CLIENTS for topic in TOPICS]
        self.members = [Reader(cluster, client, "kept", group=client) for client in CLIENTS]
        settings = "share.record.lock.duration.ms=5s share.delivery.count.limit=100"
        run(*cluster.command(f"group config {QUEUE} set {settings}"))
        self.worker = Reader(cluster, QUEUE, "kept")
        self._commits: dict[tuple[str, int], int] = {}

    def sent(self, topic: str) -> dict[str, int]:
        return {writer.client: writer.sent for writer in self.writers if writer.topic == topic}

    def wait_for_progress(self) -> None:
        """Until every reader has records that are written from now on, by each writer to each partition."""
        marks = {topic: self.sent(topic) for topic in TOPICS}

        def missing() -> list[str]:
            self.cluster.check_running()
            for client in [*self.writers, *self.readers, *self.members, self.worker]:
                client.check_running()
            return [
                f"{r.name} lacks {gaps}"
                for r in [*self.readers, *self.members, self.worker]
                if (gaps := r.lacks(marks[r.topic]))
            ]

        wait_for(lambda: f"new records: {', '.join(missing())}", lambda: not missing())

    def check_commits(self) -> None:
        """A group's commits never go back, and never pass what its member has got."""
        for member in self.members:
            group = wait_for("a group", partial(self.cluster.ask, f"group describe {member.group}"))
            member.follow()
            for state in group["partitions"]:
                partition, committed = state["partition"], state["committed"] or 0
                earlier = self._commits.get((member.group, partition), 0)
                if not earlier <= committed <= member.ends.get(partition, 0):
                    raise Failure(f"{member.name} has reached {member.ends}, and {earlier} became {state}")
                self._commits[member.group, partition] = committed

    def finish_readers(self, topic: str, ends: dict[int, int]) -> None:
        def is_at_the_end(reader: Reader) -> bool:
            reader.follow()
            if reader.group and self.cluster.ask(f"group describe {reader.group}").get("lag") != 0:
                return False
            return reader.ends == ends

        for reader in self.readers + self.members:
            if reader.topic == topic:
                wait_for(f"{reader.name} to reach {ends}", partial(is_at_the_end, reader))
                reader.process.signal(signal.SIGTERM)
                reader.expect_success()

    def finish_worker(self, stored: list[Sighting]) -> None:
        """It has had every record, and has had one again only if its accept was not answered."""
        describe = partial(self.cluster.ask, f"group describe {QUEUE}")
        wait_for("the queue to be drained", lambda: describe().get("lag") == 0)
        self.worker.process.signal(signal.SIGTERM)
        self.worker.expect_success()
        printed = [parse(line) for line in self.worker.output.read_text().splitlines()]
        if odd := set(printed) ^ set(stored):
            raise Failure(f"the worker has missed or made up {len(odd)} records, such as {odd.pop()}")
        doubts = re.findall(r"([\d,]+) records? may be printed again", self.worker.log.read_text())
        repeats, unanswered = len(printed) - len(stored), sum(int(n.replace(",", "")) for n in doubts)
        if repeats > unanswered:
            raise Failure(
                f"the worker had {repeats} repeats, and only {unanswered} accepts were not answered"
            )
