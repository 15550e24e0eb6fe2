"""librdkafka behind the interface of `raftline produce` and `raftline consume --json`.

kafka_client.py produce BROKERS TOPIC         sends lines of KEY:VALUE, and prints each receipt
kafka_client.py consume BROKERS TOPIC [GROUP] prints each record, until SIGTERM
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable

from confluent_kafka import (  # type: ignore[import-untyped]
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

# The defaults would take a minute to give up on a broker that is frozen.
PATIENCE: dict[str, str | int | bool] = {
    "socket.timeout.ms": 4000,
    "socket.connection.setup.timeout.ms": 3000,
    "api.version.request.timeout.ms": 3000,
    "reconnect.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 3000,
}
STALL_FIELDS = ("broker", "leader", "txmsgs", "msgs_inflight", "next_ack_seq", "next_err_seq", "acked_msgid")


def show(message: Message) -> None:
    key, value = ((field or b"").decode() for field in (message.key(), message.value()))
    place = {"partition": message.partition(), "offset": message.offset()}
    print(json.dumps(place | {"key": key, "value": value}), flush=True)


def report_stalls(topic: str) -> Callable[[str], None]:
    """librdkafka retries in silence, so this logs its view of each partition that has had no receipt lately.

    A `broker` that is not the `leader` is librdkafka's own mistake. A `txmsgs` that grows means refusals.
    """
    acknowledged: dict[str, int] = {}

    def review(statistics: str) -> None:
        for index, state in json.loads(statistics)["topics"].get(topic, {}).get("partitions", {}).items():
            if index != "-1" and acknowledged.get(index) == state["acked_msgid"]:
                print(f"{topic}/{index} is stalled:", {n: state[n] for n in STALL_FIELDS}, file=sys.stderr)
            acknowledged[index] = state["acked_msgid"]

    return review


def produce(brokers: str, topic: str) -> None:
    def delivered(error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        # A batch whose answer was lost has no offset, if the answer to a later one vouched for it.
        if message.offset() is not None:
            show(message)

    settings = {"bootstrap.servers": brokers, "enable.idempotence": True, "request.timeout.ms": 3000}
    # librdkafka spins while its batches are held up, which would starve the nodes that it waits for.
    settings["max.in.flight"] = 3
    os.nice(10)
    settings["compression.type"] = "none" if topic == "kept" else "lz4"
    watch = {"statistics.interval.ms": 10_000, "stats_cb": report_stalls(topic)}
    producer = Producer(PATIENCE | settings | watch)
    for line in sys.stdin:
        key, _, value = line.rstrip("\n").partition(":")
        producer.produce(topic, value, key=key, on_delivery=delivered)
        producer.poll(0)
    producer.flush()


def consume(brokers: str, topic: str, group: str = "") -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    settings = {"bootstrap.servers": brokers, "check.crcs": True, "auto.offset.reset": "earliest"}
    membership = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500, "auto.commit.interval.ms": 2000}
    commits = {"group.id": group or "none", "enable.auto.commit": bool(group)}
    consumer = Consumer(PATIENCE | settings | membership | commits)
    if group:
        consumer.subscribe([topic])
    else:
        partitions = consumer.list_topics(topic).topics[topic].partitions
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
    while not stop.is_set():
        if (message := consumer.poll(0.2)) is None:
            continue
        if (error := message.error()) is None:
            show(message)
        elif error.fatal():
            raise KafkaException(error)
        else:
            print(error, file=sys.stderr)
    consumer.close()


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        produce(*sys.argv[2:])
    else:
        consume(*sys.argv[2:])
