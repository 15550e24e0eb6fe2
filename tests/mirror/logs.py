"""Reads either side with raw requests, so that no comparison relies on the mirror's own code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from clients import read_all
from raftline_testing.waiting import Patience
from wire import NONE, Connection, Reply, pack, string

T = TypeVar("T")

FETCH, LIST_OFFSETS, METADATA = 1, 2, 3
EARLIEST, LATEST = -2, -1
# As a replica id. Only leaders answer the first, and any replica of Kafka the second.
CONSUMER, DEBUGGER = -1, -2
FETCH_BYTES = 4 << 20
# By their numbers in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

# A record's partition and offset; its key, value, timestamp and headers.
Records = dict[tuple[int, int], tuple[bytes | None, bytes | None, object, object]]

wait_for = Patience(pause=0.1).wait_for


class Refused(OSError):
    """A broker has answered with an error, as it does while a leader changes."""


@dataclass(frozen=True)
class Batch:
    """Two are equal if all but their leader epochs is."""

    offset: int
    end: int
    count: int
    checksum: int
    attributes: int
    checksummed: bytes = field(repr=False)
    leader_epoch: int = field(compare=False)

    @property
    def codec(self) -> str:
        return CODECS[self.attributes & 7]

    @property
    def has_append_time(self) -> bool:
        return bool(self.attributes & 8)

    @property
    def marker(self) -> str | None:
        """The last byte of a marker's key is its type."""
        return ("abort", "commit")[self.checksummed[48]] if self.attributes & 32 and self.count else None


@dataclass(frozen=True)
class Log:
    start: int
    end: int
    batches: list[Batch]


@dataclass(frozen=True)
class Partition:
    # None while it has no leader.
    leader: str | None
    leader_epoch: int
    replicas: list[int]
    in_sync: list[int]


@dataclass(frozen=True)
class Layout:
    brokers: dict[int, str]
    controller: int
    topics: dict[str, list[Partition]]


@contextmanager
def connected(address: str | None) -> Iterator[Connection]:
    if address is None:
        raise Refused("there is no leader")
    host, port = address.split(":")
    connection = Connection(host, int(port))
    with connection.socket, connection.stream:
        yield connection


def check(error: int) -> None:
    if error != NONE:
        raise Refused(f"error {error}")


def numbers(reply: Reply) -> list[int]:
    return [reply.take("i") for _ in range(reply.take("i"))]


def layout_at(address: str) -> Layout:
    with connected(address) as connection:
        reply = connection.call(METADATA, 7, pack("i?", -1, False))
    reply.take("i")
    brokers, topics = {}, {}
    for _ in range(reply.take("i")):
        broker, host, port, _rack = reply.take("i"), reply.string(), reply.take("i"), reply.string()
        brokers[broker] = f"{host}:{port}"
    _cluster, controller = reply.string(), reply.take("i")
    for _ in range(reply.take("i")):
        _error, name, _is_internal = reply.take("h"), str(reply.string()), reply.take("?")
        partitions = {}
        for _ in range(reply.take("i")):
            _error, index, leader, epoch = reply.take("hiii")
            replicas, in_sync, _offline = numbers(reply), numbers(reply), numbers(reply)
            partitions[index] = Partition(brokers.get(leader), epoch, replicas, in_sync)
        topics[name] = [partitions[index] for index in sorted(partitions)]
    return Layout(brokers, controller, topics)


def split(records: bytes) -> Iterator[Batch]:
    """Without a last batch that is cut off."""
    reply = Reply(records)
    while len(records) - reply.tell() >= 12:
        offset, size = reply.take("qi")
        if len(body := reply.read(size)) == size:
            epoch, _magic, checksum, attributes, last_delta, *_, count = Reply(body).take("ibIhiqqqhii")
            yield Batch(offset, offset + last_delta + 1, count, checksum, attributes, body[9:], epoch)


def place(topic: str, index: int) -> bytes:
    return pack("i", 1) + string(topic) + pack("ii", 1, index)


def enter_partition(reply: Reply) -> None:
    _topics, _name, (_partitions, _index, error) = reply.take("i"), reply.string(), reply.take("iih")
    check(error)


def list_offset(broker: Connection, topic: str, index: int, edge: int, asker: int = CONSUMER) -> int:
    reply = broker.call(LIST_OFFSETS, 1, pack("i", asker) + place(topic, index) + pack("q", edge))
    enter_partition(reply)
    return reply.take("qq")[1]


def fetch(leader: Connection, topic: str, index: int, offset: int) -> list[Batch]:
    head = pack("iiiibii", -1, 0, 1, FETCH_BYTES, 0, 0, -1) + place(topic, index)
    reply = leader.call(FETCH, 10, head + pack("iqqii", -1, offset, -1, FETCH_BYTES, 0))
    check(reply.take("ihi")[1])
    enter_partition(reply)
    reply.read(16 * max(reply.take("qqqi")[3], 0))
    return list(split(reply.read(max(reply.take("i"), 0))))


def read_log(leader: Connection, topic: str, index: int) -> Log:
    start, end = (list_offset(leader, topic, index, edge) for edge in (EARLIEST, LATEST))
    batches: list[Batch] = []
    offset = start
    while offset < end and (more := fetch(leader, topic, index, offset)):
        batches += more
        offset = more[-1].end
    return Log(start, end, batches)


@dataclass(frozen=True)
class Side:
    """A cluster of either kind, without logins. Its methods wait through a change of leader."""

    bootstrap: str

    def layout(self) -> Layout:
        def attempt() -> Layout | None:
            for address in self.bootstrap.split(","):
                with suppress(OSError):
                    if (found := layout_at(address)).brokers:
                        return found
            return None

        return wait_for(f"an answer of {self.bootstrap}", attempt)

    def partitions(self, topic: str) -> list[Partition]:
        return self.layout().topics.get(topic, [])

    def offsets(self, topic: str, edge: int = LATEST) -> list[int]:
        return self._ask_leaders(topic, lambda leader, index: list_offset(leader, topic, index, edge))

    def logs(self, topic: str) -> list[Log]:
        return self._ask_leaders(topic, lambda leader, index: read_log(leader, topic, index))

    def batches(self, topic: str) -> list[Batch]:
        return [batch for log in self.logs(topic) for batch in log.batches]

    def records(self, topic: str, isolation: str = "read_committed") -> Records:
        """As librdkafka reads them, in order."""
        count, found = len(self.offsets(topic)), {}
        for one in read_all(self.bootstrap, topic, count, isolation_level=isolation):
            at = (one.partition() or 0, one.offset() or 0)
            assert at not in found, f"{topic} has two records at {at}"
            found[at] = (one.key(), one.value(), one.timestamp(), one.headers())
        return dict(sorted(found.items()))

    def last_values(self, topic: str) -> dict[bytes | None, bytes]:
        """Of the keys that have not been deleted."""
        last = {key: value for key, value, *_ in self.records(topic).values()}
        return {key: value for key, value in last.items() if value is not None}

    def _ask_leaders(self, topic: str, ask: Callable[[Connection, int], T]) -> list[T]:
        def attempt() -> list[T] | None:
            with suppress(OSError):
                answers = []
                for index, partition in enumerate(self.partitions(topic)):
                    with connected(partition.leader) as leader:
                        answers.append(ask(leader, index))
                return answers
            return None

        return wait_for(f"the leaders of {topic} at {self.bootstrap}", attempt)


def assert_same_batches(source: Side, copy: Side, topic: str) -> None:
    """The copy may fill a gap with a batch that has no records."""
    for index, (theirs, ours) in enumerate(zip(source.logs(topic), copy.logs(topic), strict=True)):
        assert (ours.start, ours.end) == (theirs.start, theirs.end), f"{topic}/{index}"
        assert [batch for batch in ours.batches if batch.count] == theirs.batches, f"{topic}/{index}"


def assert_same_after_compaction(source: Side, copy: Side, topic: str) -> None:
    assert copy.offsets(topic) == source.offsets(topic)
    theirs, ours = (side.records(topic, "read_uncommitted") for side in (source, copy))
    shared = theirs.keys() & ours.keys()
    assert shared and {at: ours[at] for at in shared} == {at: theirs[at] for at in shared}
    assert copy.last_values(topic) == source.last_values(topic)
