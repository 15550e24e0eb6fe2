"""NATS JetStream on three servers, under the bulk and single-record loads. A stream is a partition."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import loads
from clusters import PORTS, Node, Servers, wait_for
from loads import BULK_PARTITIONS, BULK_RECORDS, IN_FLIGHT, MAX_BYTES
from nats_wire import Connection
from plan import Figures, Plan, note
from raftline_testing.addresses import HOST, free_port
from topics import RECORD_BYTES
from wire import Refused
from workers import Throughput, metered

# JetStream does not answer some calls while it has no leader.
CALL_TIMEOUT_S = 2
WINDOW = IN_FLIGHT * BULK_RECORDS
MAX_MESSAGES = MAX_BYTES // RECORD_BYTES // BULK_PARTITIONS


class Nats(Servers):
    name = "NATS"

    def __init__(self, parent: Path, binary: Path, fsync: bool) -> None:
        super().__init__(parent, {"server": range(1, 4)})
        self.binary, self.fsync = binary, fsync

    def prepare(self) -> None:
        routes = {node.id: f"{HOST}:{free_port(PORTS)}" for node in self.nodes}
        for node in self.nodes:
            peers = [f"nats://{route}" for id, route in routes.items() if id != node.id]
            settings = {
                "server_name": node.folder.name,
                "listen": node.contact,
                "jetstream": {"store_dir": str(node.folder)}
                | ({"sync_interval": "always"} if self.fsync else {}),
                "cluster": {"name": "compare", "listen": routes[node.id], "routes": peers},
            }
            node.folder.with_suffix(".conf").write_text(json.dumps(settings, indent=2))

    def command(self, node: Node) -> list[str]:
        return [str(self.binary), "--config", str(node.folder.with_suffix(".conf"))]

    def try_call(self, call: str, body: object = None) -> Any:
        """None if it should be tried again."""
        with contextlib.suppress(OSError, Refused), Connection(self.nodes[0].address, CALL_TIMEOUT_S) as link:
            return link.ask(call, body)
        return None

    def call(self, call: str, body: object = None) -> Any:
        return wait_for(f"NATS to answer {call}", lambda: self.try_call(call, body), pause=0.1)

    def create(self, stream: str, leader: Node) -> None:
        def is_led() -> bool:
            group = self.call(f"STREAM.INFO.{stream}")["cluster"]
            if group.get("leader") == leader.folder.name:
                return [replica["current"] for replica in group["replicas"]] == [True, True]
            self.try_call(
                f"STREAM.LEADER.STEPDOWN.{stream}", {"placement": {"preferred": leader.folder.name}}
            )
            return False

        settings = {"name": stream, "storage": "file", "num_replicas": 3, "allow_batched": True}
        self.call(f"STREAM.CREATE.{stream}", settings)
        wait_for(f"{leader.folder.name} to lead {stream}", is_led, pause=0.1)

    @contextlib.contextmanager
    def streams(self, name: str, count: int) -> Iterator[dict[str, Node]]:
        """New streams with their leaders, which are spread evenly."""
        leaders = {f"{name}-{index}": self.nodes[index % len(self.nodes)] for index in range(count)}
        for stream, leader in leaders.items():
            self.create(stream, leader)
        yield leaders
        for stream in leaders:
            self.try_call(f"STREAM.DELETE.{stream}")


def pipelined(connection: Connection, stream: str, deadline: float) -> int:
    """Each message has an acknowledgement of its own. Returns the number of messages."""
    frames = b"".join(connection.publication(stream, os.urandom(RECORD_BYTES)) for _ in range(BULK_RECORDS))
    sent = 0
    while sent == 0 or (sent < MAX_MESSAGES and time.monotonic() < deadline):
        for _ in range(BULK_RECORDS if sent >= WINDOW else 0):
            connection.receive()
        connection.send(frames)
        sent += BULK_RECORDS
    for _ in range(min(sent, WINDOW)):
        connection.receive()
    return sent


def batched(connection: Connection, stream: str, deadline: float) -> int:
    """JetStream's fast batch publishing, with an acknowledgement for each 128 messages, and no gaps."""
    start, append, commit = range(3)
    # The reply subject has the batch's id, its flow, its gap mode, the message's number and the operation.
    head = b"PUB %s %s.batch.%d.fail." % (stream.encode(), connection.inbox, BULK_RECORDS)
    tails = [b".$FI %d\r\n%s\r\n" % (RECORD_BYTES, os.urandom(RECORD_BYTES)) for _ in range(BULK_RECORDS)]

    def acknowledgement() -> Any:
        reply = json.loads(connection.receive())
        if reply.get("type", "ack") != "ack":
            raise Refused(f"NATS answered {reply}")
        return reply

    sent = acknowledged = 0
    while sent == 0 or (sent < MAX_MESSAGES and time.monotonic() < deadline):
        while sent - acknowledged >= WINDOW:
            acknowledged = acknowledgement()["seq"]
        numbered = enumerate(tails, sent + 1)
        connection.send(
            b"".join(b"%s%d.%d%s" % (head, n, append if n > 1 else start, t) for n, t in numbered)
        )
        sent += BULK_RECORDS
    connection.send(b"%s%d.%d%s" % (head, sent + 1, commit, tails[0]))
    while "count" not in acknowledgement():
        pass
    return sent + 1


def write(nats: Nats, publish: Callable[[Connection, str, float], int], plan: Plan) -> Throughput:
    def write_stream(stream: str, leader: Node, seconds: float) -> int:
        with Connection(leader.address) as connection:
            before = connection.ask(f"STREAM.INFO.{stream}")["state"]["messages"]
            sent = publish(connection, stream, time.monotonic() + seconds)
            if (stored := connection.ask(f"STREAM.INFO.{stream}")["state"]["messages"] - before) != sent:
                raise Refused(f"{stream} stored {stored} of {sent} messages")
        return sent * RECORD_BYTES

    with nats.streams(publish.__name__, BULK_PARTITIONS) as leaders:
        metered(nats, [partial(write_stream, *led, plan.seconds / 6) for led in leaders.items()])
        nats.settle(plan.settle_s)
        return metered(nats, [partial(write_stream, *led, plan.seconds) for led in leaders.items()])


def bulk(nats: Nats, mode: str, plan: Plan) -> Figures:
    """NATS gets the better of its two ways to publish."""
    results = [write(nats, publish, plan) for publish in (pipelined, batched)]
    note(f"NATS: {results[0].mb_per_s:.1f} MB/s pipelined, and {results[1].mb_per_s:.1f} MB/s in batches")
    return max(results, key=lambda result: result.mb_per_s).figures(f"bulk_{mode}")


def single(nats: Nats, mode: str, plan: Plan) -> Figures:
    with nats.streams("single", 1) as leaders:
        ((stream, leader),) = leaders.items()
        with Connection(leader.address) as connection:
            frame = connection.publication(stream, os.urandom(RECORD_BYTES))

            def publish() -> None:
                connection.send(frame)
                connection.receive()

            loads.time_each(publish, plan.seconds / 6)
            nats.settle(plan.settle_s)
            median, p99 = loads.time_each(publish, plan.seconds)
    return {f"single_{mode}_p50": median, f"single_{mode}_p99": p99}
