"""librdkafka clients that work without pause, each in a thread, and the account of what they did."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, Self

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from clients import consumer, read_all, settings
from mixed import MixedCluster
from raftline_testing.cluster import BROKERS
from raftline_testing.waiting import DEADLINE, until

EVENTS, PAYMENTS, PARTITIONS = "events", "payments", 3
# Each reads EVENTS, by the group protocol that is its value.
GROUPS = {"classic-readers": "classic", "consumer-readers": "consumer"}
# Transaction N writes N to each partition of PAYMENTS, and commits the offset N for the group LEDGER.
TRANSACTIONAL_ID, LEDGER = "payer", "ledger"
# These only set the rate.
WRITE_PAUSE, TRANSACTION_PAUSE, READ_PAUSE = 0.03, 0.1, 0.2
# The defaults take seconds to notice that a broker is back.
EAGER = {"reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200, "fetch.error.backoff.ms": 100}

# A record's offset and value.
Record = tuple[int, int]


def is_aborted(transaction: int) -> bool:
    return transaction % 3 == 0


def record_of(message: Message) -> Record:
    return message.offset(), int(message.value())


def in_background(work: Callable[[], None]) -> Future[None]:
    """Unlike a pool's thread, this one cannot keep a test that has failed from ending."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as failure:
            future.set_exception(failure)

    threading.Thread(target=run, daemon=True).start()
    return future


def finish(call: Callable[[float], None]) -> None:
    """Makes a transactional call, and goes on with it if librdkafka says that it has not ended."""

    def has_ended() -> bool:
        try:
            call(DEADLINE)
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise
            return False
        return True

    until(has_ended)


class Load:
    def __init__(self, cluster: MixedCluster, writer: dict[str, str], reader: dict[str, str]) -> None:
        """`writer` and `reader` are the settings with which the clients log in."""
        self.cluster, self.reader = cluster, reader | EAGER
        self.writer = writer | {key: value for key, value in EAGER.items() if not key.startswith("fetch")}
        self.sent, self.ended = 0, 0
        self.failures: list[KafkaError] = []
        self.receipts: list[list[Record]] = [[] for _ in range(PARTITIONS)]
        self.received: dict[str, list[list[Record]]] = {
            group: [[] for _ in range(PARTITIONS)] for group in GROUPS
        }
        self.stop_writing, self.stop_reading = threading.Event(), threading.Event()
        self.writers: list[Future[None]] = []
        self.readers: list[Future[None]] = []

    @contextmanager
    def running(self) -> Iterator[Self]:
        self.writers = [in_background(self.write), in_background(self.transact)]
        self.readers = [in_background(partial(self.read, group)) for group in GROUPS]
        try:
            yield self
        finally:
            self.stop_writing.set()
            self.stop_reading.set()
            assert not wait([*self.writers, *self.readers], DEADLINE).not_done, "a client is stuck"

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self.failures.append(error)
        elif message.topic() == EVENTS:
            self.receipts[message.partition()].append(record_of(message))

    def write(self) -> None:
        producer = Producer(settings(self.cluster.bootstrap, self.writer | {"enable_idempotence": True}))
        while not self.stop_writing.wait(WRITE_PAUSE):
            partition = self.sent % PARTITIONS
            producer.produce(EVENTS, str(self.sent), partition=partition, on_delivery=self.on_delivery)
            self.sent += 1
            producer.poll(0)
        assert producer.flush(DEADLINE) == 0

    def transact(self) -> None:
        own = {"transactional_id": TRANSACTIONAL_ID, "transaction_timeout_ms": DEADLINE * 1000}
        producer = Producer(settings(self.cluster.bootstrap, self.writer | own))
        ledger = consumer(self.cluster.bootstrap, LEDGER, **self.reader)
        group = ledger.consumer_group_metadata()
        ledger.close()
        finish(producer.init_transactions)
        for number in count(1):
            producer.begin_transaction()
            for partition in range(PARTITIONS):
                producer.produce(PAYMENTS, str(number), partition=partition, on_delivery=self.on_delivery)
            # An abort would drop what has not been sent.
            assert producer.flush(DEADLINE) == 0
            finish(partial(producer.send_offsets_to_transaction, [TopicPartition(EVENTS, 0, number)], group))
            # The pause is here, so that most restarts meet an open transaction.
            is_stopping = self.stop_writing.wait(TRANSACTION_PAUSE)
            finish(producer.abort_transaction if is_aborted(number) else producer.commit_transaction)
            self.ended = number
            # The last is an aborted one, whose offset must not count.
            if is_stopping and is_aborted(number):
                return

    def read(self, group: str) -> None:
        own: dict[str, Any] = {"group_protocol": GROUPS[group], "check_crcs": True}
        if GROUPS[group] == "classic":
            own["heartbeat_interval_ms"] = 300
        member = consumer(self.cluster.bootstrap, group, **self.reader, **own)
        member.subscribe([EVENTS])
        while not self.stop_reading.is_set():
            for message in member.consume(1000, READ_PAUSE):
                assert not message.error(), f"group {group}: {message.error()}"
                self.received[group][message.partition()].append(record_of(message))
            # Automatic commits would pile up on a slow machine, and hold the heartbeats back.
            try:
                member.commit(asynchronous=False)
            except KafkaException as failure:
                # A commit may fail in a failover. The next one covers its records.
                if failure.args[0].code() != KafkaError._NO_OFFSET:
                    print(f"group {group}: {failure}")
        member.close()

    def until(self, condition: Callable[[], object]) -> None:
        """Fails as soon as a client or a node does."""

        def check() -> object:
            self.cluster.assert_none_crashed()
            assert not self.failures
            for client in [*self.writers, *self.readers]:
                if client.done():
                    client.result()
            return condition()

        until(check)

    def commits(self, group: str) -> list[int]:
        partitions = self.cluster.look(f"group describe {group}", BROKERS)["partitions"]
        return [one["committed"] for one in partitions if one["committed"] is not None]

    def wait_for_commits(self, counts: list[int]) -> None:
        """Until each group has read and committed this many records of each partition."""

        def has_reached(found: list[int]) -> bool:
            return len(found) == PARTITIONS and all(a >= b for a, b in zip(found, counts, strict=True))

        def has_committed(group: str) -> bool:
            has_read = has_reached([len(records) for records in self.received[group]])
            return has_read and has_reached(self.commits(group))

        for group in GROUPS:
            self.until(partial(has_committed, group))

    def wait_for_progress(self) -> None:
        """Until records and transactions that begin after this call have gone all the way."""
        counts, ended = [self.sent // PARTITIONS + 2] * PARTITIONS, self.ended
        self.until(lambda: self.ended >= ended + 4 and min(map(len, self.receipts)) >= counts[0])
        self.wait_for_commits(counts)

        def has_ledger_moved() -> bool:
            offsets = self.commits(LEDGER)
            assert not any(map(is_aborted, offsets)), f"the offset {offsets} of an aborted transaction counts"
            return offsets > [ended + 1]

        self.until(has_ledger_moved)

    def stored(self, topic: str, isolation: str) -> list[list[Record]]:
        messages = read_all(
            self.cluster.bootstrap, topic, PARTITIONS, isolation_level=isolation, **self.reader
        )
        return [[record_of(one) for one in messages if one.partition() == at] for at in range(PARTITIONS)]

    def stop_and_verify(self) -> None:
        self.stop_writing.set()
        for writer in self.writers:
            writer.result()
        assert not self.failures
        expected = [list(enumerate(range(at, self.sent, PARTITIONS))) for at in range(PARTITIONS)]
        assert self.stored(EVENTS, "read_committed") == expected
        for receipts, records in zip(self.receipts, expected, strict=True):
            # A batch whose answer was lost has no offset, if the answer to a later one vouched for it.
            assert sorted(value for _, value in receipts) == [value for _, value in records]
            assert {receipt for receipt in receipts if receipt[0] is not None} <= set(records)

        self.wait_for_commits([len(records) for records in expected])
        for group in GROUPS:
            # A member that joins again may read again what it had not committed.
            assert [list(dict.fromkeys(records)) for records in self.received[group]] == expected, group

        self.until(lambda: not self.cluster.look("transaction list", BROKERS)["transactions"])
        every = list(range(1, self.ended + 1))
        committed = [number for number in every if not is_aborted(number)]
        for isolation, numbers in (("read_uncommitted", every), ("read_committed", committed)):
            for records in self.stored(PAYMENTS, isolation):
                assert [value for _, value in records] == numbers, isolation
        assert self.commits(LEDGER) == committed[-1:]
        print(f"{self.sent} records and {self.ended} transactions are accounted for")
