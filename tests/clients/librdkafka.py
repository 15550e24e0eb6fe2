"""A producer, a group member and a reader on librdkafka. README.md gives the contract."""

import sys
import threading
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition


def connection(brokers: str, settings: tuple[str, ...]) -> dict[str, Any]:
    def give_up_if_refused(error: KafkaError) -> None:
        """The library itself would try to log in for ever."""
        if error.code() == KafkaError._AUTHENTICATION:
            raise KafkaException(error)
        print(error, file=sys.stderr)

    given = dict(one.split("=", 1) for one in settings)
    return {"bootstrap.servers": brokers, "error_cb": give_up_if_refused, **given}


def produce(brokers: str, topic: str, codec: str, *settings: str) -> None:
    def delivered(error: KafkaError | None, _: object) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer(
        connection(brokers, settings) | {"compression.type": codec, "enable.idempotence": True}
    )
    for line in map(str.rstrip, sys.stdin):
        producer.produce(topic, line, key=line, on_delivery=delivered)
        producer.poll(0)
    # Unlike `flush`, `poll` raises what the error callback raised.
    while len(producer):
        producer.poll(0.1)


def consume(brokers: str, topic: str, group: str, *settings: str) -> None:
    reading = {"auto.offset.reset": "earliest", "heartbeat.interval.ms": 300, "check.crcs": True}
    member = Consumer(connection(brokers, settings) | {"group.id": group} | reading)
    member.subscribe([topic])
    print_until_input_ends(member)


def read(brokers: str, topic: str, partitions: str, *settings: str) -> None:
    # The library wants a group's name even from a consumer that joins none.
    reading = {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error"}
    reader = Consumer(connection(brokers, settings) | reading)
    reader.assign([TopicPartition(topic, index, 0) for index in range(int(partitions))])
    print_until_input_ends(reader)


def print_until_input_ends(consumer: Consumer) -> None:
    waiter = threading.Thread(target=sys.stdin.read, daemon=True)
    waiter.start()
    while waiter.is_alive():
        if message := consumer.poll(0.1):
            if message.error():
                raise KafkaException(message.error())
            print(message.partition(), message.offset(), (message.value() or b"").decode(), flush=True)
    consumer.close()


if __name__ == "__main__":
    {"produce": produce, "consume": consume, "read": read}[sys.argv[1]](*sys.argv[2:])
