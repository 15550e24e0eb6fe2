"""Controllers and three brokers, each a process on loopback."""

import json
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from clients import until
from processes import RAFTLINE, Process, run

BROKERS = (101, 102, 103)
CONTROLLER = 1


def free_addresses(count: int) -> list[str]:
    """They are below the ports of outgoing connections, so none is taken while its node is down."""
    found = []
    for port in random.sample(range(10_000, 11_000), 1000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        found.append(f"127.0.0.1:{port}")
        if len(found) == count:
            return found
    raise OSError("too few ports are free")


class Cluster:
    def __init__(self, folder: Path, controllers: tuple[int, ...] = (CONTROLLER,)) -> None:
        self.folder, self.controllers = folder, controllers
        self.running: dict[int, Process] = {}
        nodes = (*controllers, *BROKERS)
        self.addresses = dict(zip(nodes, free_addresses(len(nodes)), strict=True))
        self.bootstrap = ",".join(self.addresses[broker] for broker in BROKERS)

    @contextmanager
    def started(self) -> Iterator[Self]:
        try:
            self.start_missing()
            yield self
            self.assert_none_crashed()
        finally:
            for node in list(self.running):
                self.kill(node)

    def start_missing(self) -> None:
        for node in self.addresses.keys() - self.running.keys():
            self.launch(node)
        until(lambda: all(self.sees_health(broker) for broker in BROKERS))

    def launch(self, node: int) -> None:
        command = [self.binary(node), *self.arguments(node, self.folder / str(node))]
        self.running[node] = Process(self.folder / f"node-{node}", command)

    def binary(self, node: int) -> str:
        return RAFTLINE

    def arguments(self, node: int, data_dir: Path) -> list[object]:
        quorum = ",".join(f"{one}@{self.addresses[one]}" for one in self.controllers)
        # A killed broker is noticed at once. The long session is for one that JVMs have starved.
        role = ["controller", "--quorum", quorum, "--session-timeout", "30s"]
        if node in BROKERS:
            role = ["broker", "--controllers", ",".join(self.addresses[one] for one in self.controllers)]
            role += ["--retention-check", "500ms"]
        place = ["--id", node, "--data-dir", data_dir, "--listen", self.addresses[node]]
        return [*role, *place, *self.node_flags(node)]

    def node_flags(self, node: int) -> list[object]:
        return []

    def client_flags(self) -> list[str]:
        return []

    def sees_health(self, broker: int) -> bool:
        self.assert_none_crashed()
        try:
            status = self.ask(broker, "cluster", "status")
        except AssertionError:
            return False
        return [one["state"] for one in status["brokers"]] == ["active"] * len(BROKERS) and not (
            status["offline_partitions"] or status["under_replicated_partitions"]
        )

    def assert_none_crashed(self) -> None:
        for process in self.running.values():
            assert process.child.poll() is None and "panicked" not in process.log.read_text(), process.tail()

    def kill(self, node: int) -> None:
        self.running.pop(node).kill()

    def command(self, *arguments: str) -> list[str]:
        return [RAFTLINE, *arguments, *self.client_flags(), "--bootstrap", self.bootstrap]

    def ask(self, broker: int, *arguments: str) -> Any:
        """The answer of this one broker."""
        flags = [*self.client_flags(), "--json", "--bootstrap", self.addresses[broker]]
        return json.loads(run(RAFTLINE, *arguments, *flags).stdout)

    def run(self, *arguments: str, stdin: str = "") -> str:
        return run(*self.command(*arguments), stdin=stdin).stdout

    def partitions(self, topic: str) -> list[dict[str, Any]]:
        return json.loads(self.run("topic", "describe", topic, "--json"))["partitions"]
