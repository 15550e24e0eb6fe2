"""A topic as a client sees it: who leads each partition, and when all of them take writes."""

import contextlib
import itertools
import math
import os
import random
from collections import defaultdict
from collections.abc import Mapping
from typing import Self

import wire
from clusters import Cluster, Node, wait_for
from wire import Address, Connection

PREFIX = "compare-"
RECORD_BYTES = 1024
CONNECTIONS_PER_BROKER = 4
PARTITIONS_PER_REQUEST = 1000

serials = itertools.count()

# One connection's share of a topic: a broker, and some of the partitions that it leads.
Lane = tuple[Address, list[int]]


def random_batch(records: int) -> bytes:
    return wire.batch([os.urandom(RECORD_BYTES) for _ in range(records)])


class Topic:
    """Has a replica on every broker, and by default the system's own durability.

    As a context, it starts with a record in each partition, and is deleted at the end.
    """

    def __init__(
        self,
        cluster: Cluster,
        partitions: int,
        fsync: bool | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.cluster, self.partitions, self.name = cluster, partitions, f"{PREFIX}{next(serials)}"
        self.leaders: dict[int, Address] = {}
        replicas = len(cluster.brokers)
        configs = {"min.insync.replicas": str(min(replicas, 2)), **cluster.durability.get(fsync, {})}
        configs.update(settings or {})

        def create() -> bool | None:
            with contextlib.suppress(OSError), self.connect() as connection:
                if len(wire.metadata(connection).brokers) == replicas:
                    return wire.create_topic(connection, self.name, partitions, replicas, configs) or None
            return None

        wait_for(f"{cluster.name} to create a topic", create)

    def __enter__(self) -> Self:
        self.write_to_each()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            with self.connect() as connection:
                wire.delete_topic(connection, self.name)

    def connect(self, avoid: Node | None = None) -> Connection:
        broker = random.choice([node for node in self.cluster.brokers if node is not avoid])
        return self.cluster.connect(broker.address)

    def refresh(self, avoid: Node | None = None) -> wire.Layout:
        with self.connect(avoid) as connection:
            layout = wire.metadata(connection, self.name)
        self.leaders = layout.leaders
        return layout

    def leader(self, partition: int) -> Node:
        return next(node for node in self.cluster.brokers if node.address == self.leaders[partition])

    def lanes(self, per_broker: int = CONNECTIONS_PER_BROKER) -> list[Lane]:
        led = defaultdict(list)
        for partition, address in sorted(self.leaders.items()):
            led[address].append(partition)
        return [
            (address, partitions[first::per_broker])
            for address, partitions in led.items()
            for first in range(min(per_broker, len(partitions)))
        ]

    def write_to_each(self) -> None:
        """Returns once every partition has acknowledged a record."""
        unwritten, records = set(range(self.partitions)), random_batch(1)
        requests = math.ceil(self.partitions / len(self.cluster.brokers) / PARTITIONS_PER_REQUEST)

        def attempt() -> bool | None:
            with contextlib.suppress(OSError), contextlib.ExitStack() as connections:
                self.refresh()
                sent = []
                for address, led in self.lanes(requests):
                    if partitions := unwritten.intersection(led):
                        connection = connections.enter_context(self.cluster.connect(address))
                        connection.send(wire.produce(self.name, partitions, records))
                        sent.append((connection, partitions))
                for connection, partitions in sent:
                    unwritten.difference_update(
                        partitions - wire.refused_partitions(connection.receive()).keys()
                    )
            return None if unwritten else True

        wait_for(f"{self.cluster.name} to take a write in every partition", attempt)

    def wait_until_in_sync(self) -> None:
        """As every broker sees it."""

        def in_sync(broker: Node) -> bool:
            with contextlib.suppress(OSError), self.cluster.connect(broker.address) as connection:
                layout = wire.metadata(connection, self.name)
                return len(layout.leaders) == self.partitions and not layout.under_replicated
            return False

        wait_for("every replica", lambda: all(map(in_sync, self.cluster.brokers)), pause=0.1)
        self.refresh()
