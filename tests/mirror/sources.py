"""Real Kafka clusters on loopback, from the jars that `install` fetches."""

import base64
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from confluent_kafka.admin import AdminClient, NewTopic

from logs import DEBUGGER, EARLIEST, Side, check, connected, layout_at, list_offset, place, wait_for
from processes import JAVA
from raftline_testing.addresses import HOST, free_addresses
from raftline_testing.cli import TARGET
from raftline_testing.processes import Process, run
from raftline_testing.waiting import DEADLINE
from wire import NONE, TIMED_OUT, Reply, pack, string

NEWEST, OLDEST = "4.4.0", "2.8.2"
BUILT = TARGET / "mirror"
PORTS = range(13_000, 14_000)
CONTROLLER = 0
DELETE_RECORDS, ELECT_LEADERS, ALTER_REASSIGNMENTS, ALTER_QUOTAS = 21, 43, 45, 49
TIMEOUT_MS = 15_000
# How soon a killed broker's partitions get other leaders.
SESSION_MS = 4000

Settings = dict[str, object]


def java(release: str = NEWEST) -> list[str]:
    """The last class path counts."""
    return [*JAVA, "-cp", f"{BUILT}/classes:{BUILT}/{release}/*"]


def write_properties(file: Path, settings: Mapping[str, object]) -> Path:
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return file


def results(futures: Mapping[Any, Future[Any]]) -> list[Any]:
    return [future.result(DEADLINE) for future in futures.values()]


class Kafka:
    """A KRaft controller and two brokers. A node's files in `folder` are named kafka-ID."""

    release = NEWEST
    brokers: tuple[int, ...] = (1, 2)
    eager_cleaning = {"segment_ms": 500, "delete_retention_ms": 1000, "min_cleanable_dirty_ratio": 0.01}

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes = sorted({CONTROLLER, *self.brokers})
        self.controller, *addresses = free_addresses(1 + len(self.brokers), PORTS)
        self.addresses = dict(zip(self.brokers, addresses, strict=True))
        self.bootstrap = ",".join(addresses)
        self.side = Side(self.bootstrap)
        self.running: dict[int, Process] = {}

    @contextmanager
    def started(self) -> Iterator[Self]:
        try:
            for node in self.nodes:
                write_properties(self.properties(node), self.settings(node))
            self.format()
            self.start_missing()
            yield self
        finally:
            for process in self.running.values():
                process.kill()

    # What a subclass may change.

    def settings(self, node: int) -> Settings:
        settings = self.broker_settings(node) if node in self.brokers else {}
        return settings | {
            "node.id": node,
            "process.roles": "broker" if settings else "controller",
            "listeners": settings.get("listeners", f"CONTROLLER://{self.controller}"),
            "log.dirs": self.data_dir(node),
            "controller.quorum.voters": f"{CONTROLLER}@{self.controller}",
            "controller.listener.names": "CONTROLLER",
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": SESSION_MS,
            "default.replication.factor": len(self.brokers),
            "auto.leader.rebalance.enable": "false",
        }

    def broker_settings(self, node: int) -> Settings:
        return {
            "listeners": f"PLAINTEXT://{self.addresses[node]}",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 2,
            "offsets.topic.replication.factor": len(self.brokers),
            "transaction.state.log.num.partitions": 2,
            "transaction.state.log.replication.factor": len(self.brokers),
            "transaction.state.log.min.isr": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "replica.fetch.backoff.ms": 100,
            "replica.fetch.wait.max.ms": 100,
            "log.cleaner.backoff.ms": 300,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
        }

    def format(self) -> None:
        cluster_id = base64.urlsafe_b64encode(b"\x10" + os.urandom(15)).decode().rstrip("=")
        command = [*java(), "kafka.tools.StorageTool", "format", "--cluster-id", cluster_id, "--config"]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: run(*command, self.properties(node)), self.nodes))

    def main_class(self, node: int) -> str:
        return "kafka.Kafka"

    # The nodes.

    def data_dir(self, node: int) -> Path:
        return self.folder / f"kafka-{node}"

    def properties(self, node: int) -> Path:
        return self.folder / f"kafka-{node}.properties"

    def launch(self, node: int) -> None:
        command = [*java(self.release), self.main_class(node), self.properties(node)]
        self.running[node] = Process(self.data_dir(node), command, merged=True)

    def start_missing(self) -> None:
        for node in self.nodes:
            if node not in self.running:
                self.launch(node)
        wait_for("every replica of Kafka to be in sync", self.is_whole)
        # A new one, because it does not repeat a request that it has sent to a former leader.
        self.admin = AdminClient({"bootstrap.servers": self.bootstrap})

    def kill(self, broker: int) -> None:
        """Returns once the other broker, if it runs, knows."""
        self.running.pop(broker).kill()
        if self.running.keys() & set(self.brokers):
            wait_for(f"Kafka to miss broker {broker}", lambda: broker not in self.side.layout().brokers)

    def is_whole(self) -> bool:
        for process in self.running.values():
            assert not process.has_exited(), process.tail()
        try:
            layouts = [layout_at(address) for address in self.addresses.values()]
        except OSError:
            return False
        partitions = [one for layout in layouts for topic in layout.topics.values() for one in topic]
        return all(layout.brokers == self.addresses for layout in layouts) and all(
            one.leader and len(one.in_sync) == len(one.replicas) for one in partitions
        )

    # Its topics.

    def create(self, topic: str, partitions: int = 1, replicas: int = 0, **config: object) -> str:
        """By default every broker has a replica. `a_b=v` sets `a.b`."""
        settings = {name.replace("_", "."): str(value) for name, value in config.items()}
        wanted = NewTopic(topic, partitions, replicas or len(self.brokers), config=settings)
        results(self.admin.create_topics([wanted]))
        self.wait_for_partitions(topic, partitions)
        return topic

    def create_compacted(self, topic: str, partitions: int = 1) -> str:
        """A tombstone goes within seconds. There is one replica, since a follower that is down for that
        long would miss tombstones and markers itself, and the source would contradict itself."""
        return self.create(topic, partitions, 1, cleanup_policy="compact", **self.eager_cleaning)

    def delete(self, topic: str) -> None:
        """With ZooKeeper the name is free only a while after the topic has gone."""

        def is_free() -> bool:
            trial = self.admin.create_topics([NewTopic(topic, 1, 1)], validate_only=True)
            return trial[topic].exception(DEADLINE) is None

        results(self.admin.delete_topics([topic]))
        self.wait_for_partitions(topic, 0)
        wait_for(f"the name {topic} to be free", is_free)

    def wait_for_partitions(self, topic: str, count: int) -> None:
        def is_known(broker: int) -> bool:
            return broker not in self.running or len(Side(self.addresses[broker]).partitions(topic)) == count

        wait_for(f"{topic} to have {count} partitions", lambda: all(map(is_known, self.brokers)))

    def trim(self, topic: str, partition: int, start: int) -> None:
        """It asks the leader itself, since librdkafka's search for one can wait until it times out.

        Kafka's own wait for the followers times out if the last one reports just before that wait is
        registered. So the request does not wait, and each replica is asked where it starts.
        """
        state = self.side.partitions(topic)[partition]
        with connected(state.leader) as leader:
            reply = leader.call(DELETE_RECORDS, 1, place(topic, partition) + pack("qi", start, 0))
        _throttle_and_topics, _name, (*_, error) = reply.take("ii"), reply.string(), reply.take("iiqh")
        assert error in (NONE, TIMED_OUT), error

        def is_trimmed(broker: int) -> bool:
            with connected(self.addresses[broker]) as replica:
                return list_offset(replica, topic, partition, EARLIEST, DEBUGGER) == start

        wait_for(f"{topic}/{partition} to start at {start}", lambda: all(map(is_trimmed, state.in_sync)))

    def ask_controller(self, key: int, version: int, body: bytes) -> Reply:
        layout = self.side.layout()
        with connected(layout.brokers[layout.controller]) as controller:
            return controller.call(key, version, body)

    def elect(self, topic: str, index: int, unclean: bool = False) -> None:
        """It does nothing if the controller sees no need, or no candidate yet."""
        self.ask_controller(
            ELECT_LEADERS, 1, pack("?", unclean) + place(topic, index) + pack("i", TIMEOUT_MS)
        )

    def swap_leader(self, topic: str, index: int) -> None:
        """Reverses the order of a partition's replicas, and has the first one lead."""
        before = self.side.partitions(topic)[index]
        order = sorted(before.replicas, key=lambda broker: self.addresses[broker] == before.leader)
        # librdkafka lacks this request. It is of the flexible kind, with a zero for each list of tags.
        name = bytes([len(topic) + 1]) + topic.encode()
        body = pack("bib", 0, TIMEOUT_MS, 2) + name + pack("bibii", 2, index, 3, *order) + bytes(3)
        check(self.ask_controller(ALTER_REASSIGNMENTS, 0, body).take("bih")[2])

        def has_moved() -> bool:
            self.elect(topic, index)
            return self.side.partitions(topic)[index].leader == self.addresses[order[0]]

        wait_for(f"another leader of {topic}/{index}", has_moved, pause=0.01)

    def set_quota(self, user: str, name: str, rate: float | None) -> None:
        """None removes it. librdkafka lacks this request."""
        entity = pack("ii", 1, 1) + string("user") + string(user)
        change = pack("i", 1) + string(name) + pack("d??", rate or 0, rate is None, False)
        check(self.ask_controller(ALTER_QUOTAS, 0, entity + change).take("iih")[2])


class OldKafka(Kafka):
    """ZooKeeper takes the controller's place."""

    release = OLDEST
    # A tombstone is as old as its segment here, and stays young while that is merged with newer ones.
    eager_cleaning = Kafka.eager_cleaning | {"segment_bytes": 1024}

    def settings(self, node: int) -> Settings:
        if node == CONTROLLER:
            return {
                "dataDir": self.data_dir(node),
                "clientPortAddress": HOST,
                "clientPort": self.controller.split(":")[1],
                "admin.enableServer": "false",
                "tickTime": 500,
                "forceSync": "no",
            }
        return self.broker_settings(node) | {
            "broker.id": node,
            "log.dirs": self.data_dir(node),
            "zookeeper.connect": self.controller,
            "zookeeper.session.timeout.ms": SESSION_MS,
            "zookeeper.connection.timeout.ms": DEADLINE * 1000,
            "auto.leader.rebalance.enable": "false",
        }

    def format(self) -> None:
        """There is no such step."""

    def main_class(self, node: int) -> str:
        return "org.apache.zookeeper.server.ZooKeeperServerMain" if node == CONTROLLER else "kafka.Kafka"
