"""Writers and readers that the command line cannot stand in for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, Producer

from cluster import ConsoleCluster
from raftline_testing.waiting import DEADLINE


def lines(values: Iterable[str]) -> str:
    return "".join(f"{value}\n" for value in values)


def transactor(cluster: ConsoleCluster, name: str) -> Producer:
    settings = {"transactional.id": name, "transaction.timeout.ms": 600_000}
    producer = Producer({"bootstrap.servers": cluster.bootstrap, **settings})
    producer.init_transactions(DEADLINE)
    return producer


def begin(producer: Producer, topic: str, values: Iterable[str]) -> None:
    """Leaves a transaction open, with these values stored in partition 0."""
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value.encode(), partition=0)
    assert producer.flush(DEADLINE) == 0


@contextmanager
def member_that_never_commits(cluster: ConsoleCluster, group: str, topic: str) -> Iterator[None]:
    settings = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap, **settings})
    try:
        consumer.subscribe([topic])
        assert consumer.poll(DEADLINE) is not None
        yield
    finally:
        consumer.close()
