"""A group member on librdkafka that tells what it holds. README.md gives the contract."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition


def tell(event: str) -> Callable[[Consumer, list[TopicPartition]], None]:
    def on_event(_: Consumer, partitions: list[TopicPartition]) -> None:
        for one in partitions:
            print(event, one.partition, time.time_ns() // 1000, flush=True)

    return on_event


def main(brokers: str, pattern: str, group: str, protocol: str) -> None:
    settings: dict[str, Any] = {"bootstrap.servers": brokers, "group.id": group, "group.protocol": protocol}
    settings |= {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 500}
    if protocol == "classic":
        settings |= {"heartbeat.interval.ms": 300, "partition.assignment.strategy": "cooperative-sticky"}
    member = Consumer(settings)
    member.subscribe([pattern], on_assign=tell("assigned"), on_revoke=tell("revoked"), on_lost=tell("lost"))
    waiter = threading.Thread(target=sys.stdin.read, daemon=True)
    waiter.start()
    while waiter.is_alive():
        if message := member.poll(0.1):
            if message.error():
                raise KafkaException(message.error())
            print("read", (message.value() or b"").decode(), flush=True)
    member.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
