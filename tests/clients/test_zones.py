"""Consumers with `client.rack` read from a replica in their rack (KIP-392), also while links are cut."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from processes import CLIENTS
from raftline_testing.processes import Process, Spawn, spawning
from raftline_testing.waiting import Patience, until
from zones import CLIENTS_HOST, NODES, RACKS, Network, ZonedCluster

PARTITIONS, RECORDS_A_SECOND = 6, 100
# So many records in a row have one in every partition.
ROUND = 100
EVERYONE = [*NODES, CLIENTS_HOST]

# By default a client waits for up to a minute before it gives up on a silent broker.
TIMEOUTS = ["socket.timeout.ms=3000", "socket.connection.setup.timeout.ms=1000"]
READERS = {
    "java": ["request.timeout.ms=3000", "socket.connection.setup.timeout.ms=1000"],
    "librdkafka": TIMEOUTS,
    "franz-go": [*TIMEOUTS, "fetch.wait.max.ms=500"],
}

# Less than the 5 minutes or more after which a client leaves a follower of its own accord.
wait_for = Patience(deadline=90, pause=0.1).wait_for


@pytest.fixture(scope="module")
def zoned(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ZonedCluster]:
    folder = tmp_path_factory.mktemp("zones")
    with spawning(folder) as spawn, ZonedCluster(folder, Network(spawn)).started() as cluster:
        yield cluster


@pytest.fixture
def spawn(zoned: ZonedCluster, tmp_path: Path) -> Iterator[Spawn]:
    """Starts a process on the clients' host."""
    with spawning(tmp_path) as spawn:
        yield lambda *command: spawn(*zoned.network.on(CLIENTS_HOST), *command)
    for process in zoned.running.values():
        print(process.tail())


class Traffic:
    """An idempotent producer that writes the numbers from 0 up with acks=all, and each library's reader."""

    def __init__(self, cluster: ZonedCluster, spawn: Spawn, topic: str, racks: dict[str, str]) -> None:
        # A follower serves readers only once it has heard from its leader, which these records prove.
        produce = [*CLIENTS["librdkafka"], "produce", cluster.bootstrap, topic, "none", *TIMEOUTS]
        first = spawn(*produce)
        first.write(map(str, range(ROUND)))
        first.finish()
        self._sent, self._producer = ROUND, spawn(*produce)
        self._readers: dict[str, Process] = {}
        for client, settings in READERS.items():
            read = ["read", cluster.bootstrap, topic, PARTITIONS, f"client.rack={racks[client]}", *settings]
            self._readers[client] = spawn(*CLIENTS[client], *read)

    @contextmanager
    def flowing(self) -> Iterator[None]:
        """Writes throughout the block. Then each reader must have had every record once, and in order."""
        has_ended = threading.Event()

        def write() -> None:
            while not has_ended.wait(1 / RECORDS_A_SECOND):
                self._producer.write([str(self._sent)])
                self._sent += 1

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield
        finally:
            has_ended.set()
            writer.join()
        self._producer.finish()
        self._wait_for_records(self._sent, "at the end")
        for client, reader in self._readers.items():
            reader.finish()
            rows = self._rows(client)
            assert sorted(value for _, _, value in rows) == list(range(self._sent)), client
            for partition in range(PARTITIONS):
                offsets, values = zip(*(row[1:] for row in rows if row[0] == partition), strict=True)
                assert list(offsets) == list(range(len(offsets))) and list(values) == sorted(values), client

    def wait_for_progress(self, when: str, records: int = ROUND) -> None:
        """Until every reader has all that was sent so far, and this many more records."""
        began = time.monotonic()
        self._wait_for_records(self._sent + records, when)
        print(f"{when}: {time.monotonic() - began:.1f} s")

    def _wait_for_records(self, count: int, when: str) -> None:
        def behind() -> dict[str, int]:
            assert self._producer.lines() == []
            lacking = {one: set(range(count)) - {row[2] for row in self._rows(one)} for one in self._readers}
            return {client: min(values) for client, values in lacking.items() if values}

        wait_for(lambda: f"{when}, these readers lack these records: {behind()}", lambda: not behind())

    def _rows(self, client: str) -> list[list[int]]:
        """Each is a partition, an offset and a value."""
        return [[int(word) for word in line.split()] for line in self._readers[client].lines()]


def test_each_library_takes_its_bytes_from_its_own_rack(zoned: ZonedCluster, spawn: Spawn) -> None:
    zoned.run("topic", "create", "calm", f"--partitions={PARTITIONS}", "--replicas=3")
    racks = dict(zip(READERS, RACKS, strict=True))
    before = {rack: zoned.fetched(nodes[1:], "same") for rack, nodes in RACKS.items()}
    across_before = zoned.fetched(zoned.brokers, "other")
    traffic = Traffic(zoned, spawn, "calm", racks)
    with traffic.flowing():
        traffic.wait_for_progress("at the start")
        traffic.wait_for_progress("in calm", 2 * ROUND)
    # The metric does not say whose these bytes were, so all of them count against each client.
    across = zoned.fetched(zoned.brokers, "other") - across_before
    for client, rack in racks.items():
        within = zoned.fetched(RACKS[rack][1:], "same") - before[rack]
        print(f"{client}: {within} bytes within its rack, and at most {across} across")
        assert within > 0.95 * (within + across), client


def test_each_library_reads_every_record_once_while_its_follower_a_leader_and_its_rack_are_cut_off(
    zoned: ZonedCluster, spawn: Spawn
) -> None:
    # The readers are in rack a, whose brokers 101 and 102 only follow.
    placement = [
        [leader, other, near] for leader, other in [(103, 105), (104, 106), (105, 103)] for near in (101, 102)
    ]
    zoned.run("topic", "create", "cut", f"--partitions={PARTITIONS}", "--replicas=3")
    for index, replicas in enumerate(placement):
        zoned.run("topic", "alter", "cut", f"--partition={index}", "--assign", ",".join(map(str, replicas)))
    until(lambda: [one["leader"] for one in zoned.partitions("cut")] == [one[0] for one in placement])
    traffic = Traffic(zoned, spawn, "cut", dict.fromkeys(READERS, "a"))

    def stays_within_the_rack() -> bool:
        before = zoned.fetched(zoned.brokers, "other")
        traffic.wait_for_progress("with no cut")
        return zoned.fetched(zoned.brokers, "other") == before

    def wait_for_calm() -> None:
        """It may take the 30 s for which a leader keeps a reader that got nothing from a follower."""
        until(zoned.is_ready)
        wait_for("every reader is served in its own rack", stays_within_the_rack)

    cut = zoned.network.cut
    with traffic.flowing():
        wait_for_calm()
        # Each partition loses one follower, which still answers its readers and has nothing new for them
        # (KAFKA-14372, KAFKA-15218). Broker 102 is fenced. Broker 101 is not, so clients' metadata keeps it.
        with cut([101], zoned.brokers), cut([102], NODES):
            traffic.wait_for_progress("with the followers cut off")
        wait_for_calm()
        with cut([103], EVERYONE):
            traffic.wait_for_progress("with a leader cut off")
        wait_for_calm()
        with cut(RACKS["a"], EVERYONE):
            traffic.wait_for_progress("with the readers' rack cut off")
