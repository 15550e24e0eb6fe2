"""A producer and a group member on librdkafka. README.md gives the contract."""

import sys
import threading

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer


def produce(brokers: str, topic: str, codec: str) -> None:
    def delivered(error: KafkaError | None, _: object) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": brokers, "compression.type": codec, "enable.idempotence": True})
    for line in map(str.rstrip, sys.stdin):
        producer.produce(topic, line, key=line, on_delivery=delivered)
        producer.poll(0)
    producer.flush()


def consume(brokers: str, topic: str, group: str) -> None:
    settings = {"auto.offset.reset": "earliest", "heartbeat.interval.ms": 300, "check.crcs": True}
    member = Consumer({"bootstrap.servers": brokers, "group.id": group} | settings)
    member.subscribe([topic])
    waiter = threading.Thread(target=sys.stdin.read, daemon=True)
    waiter.start()
    while waiter.is_alive():
        if message := member.poll(0.1):
            if message.error():
                raise KafkaException(message.error())
            print(message.partition(), message.offset(), (message.value() or b"").decode(), flush=True)
    member.close()


if __name__ == "__main__":
    {"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
