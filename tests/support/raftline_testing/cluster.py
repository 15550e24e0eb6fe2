"""Controllers and brokers, each a process on loopback."""

import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from .addresses import PORTS, free_addresses
from .cli import RAFTLINE, Cli, node_arguments
from .processes import Process
from .waiting import Failure, until

BROKERS = (101, 102, 103)
CONTROLLER = 1


class Cluster:
    """Entering starts the nodes and waits until they are ready, and leaving kills them.

    A node is named by its id. Its data directory and its log, node-ID.log, are in `folder`.
    """

    ports = PORTS
    # A killed broker is noticed at once. The long session is for one that JVMs or a browser have starved.
    controller_flags: Sequence[str] = ("--session-timeout", "30s")
    broker_flags: Sequence[str] = ("--retention-check", "500ms")

    def __init__(
        self, folder: Path, controllers: tuple[int, ...] = (CONTROLLER,), brokers: tuple[int, ...] = BROKERS
    ) -> None:
        self.folder, self.controllers, self.brokers = folder, controllers, brokers
        self.running: dict[int, Process] = {}
        self.addresses = self.choose_addresses((*controllers, *brokers))
        self.bootstrap = self.addresses_of(brokers)

    def __enter__(self) -> Self:
        try:
            self.start_missing()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.running)

    @contextmanager
    def started(self) -> Iterator[Self]:
        """Enters the cluster, and at the end fails if a node has crashed."""
        with self:
            yield self
            self.assert_none_crashed()

    # What a subclass may change.

    def choose_addresses(self, nodes: tuple[int, ...]) -> dict[int, str]:
        return dict(zip(nodes, free_addresses(len(nodes), self.ports), strict=True))

    def program(self, node: int) -> list[str]:
        """The words before the node's arguments."""
        return [RAFTLINE]

    def data_dir(self, node: int) -> Path:
        return self.folder / str(node)

    def node_flags(self, node: int) -> list[str]:
        return list(self.broker_flags if node in self.brokers else self.controller_flags)

    def client_flags(self) -> list[str]:
        return []

    def is_ready(self) -> bool:
        return all(self.sees_health(broker) for broker in self.brokers)

    # The nodes.

    def arguments(self, node: int, data_dir: Path) -> list[str]:
        controllers = {one: self.addresses[one] for one in self.controllers}
        return [*node_arguments(node, data_dir, self.addresses[node], controllers), *self.node_flags(node)]

    def launch(self, node: int) -> None:
        """Starts the node's process, and does not wait for it."""
        command = [*self.program(node), *self.arguments(node, self.data_dir(node))]
        self.running[node] = Process(self.folder / f"node-{node}", command)

    def start_missing(self) -> None:
        for node in self.addresses:
            if node not in self.running:
                self.launch(node)
        until(self.is_ready)

    def stop(self, node: int) -> None:
        self.running[node].stop()
        del self.running[node]

    def kill(self, *nodes: int) -> None:
        """All of them get the signal before any is waited for."""
        for node in nodes:
            self.running[node].signal(signal.SIGKILL)
        for node in nodes:
            self.running.pop(node).kill()

    def assert_none_crashed(self) -> None:
        for process in self.running.values():
            assert not process.has_exited() and "panicked" not in process.log.read_text(), process.tail()

    def sees_health(self, broker: int) -> bool:
        self.assert_none_crashed()
        try:
            status = self.ask(broker, "cluster", "status")
        except Failure:
            return False
        return [one["state"] for one in status["brokers"]] == ["active"] * len(self.brokers) and not (
            status["offline_partitions"] or status["under_replicated_partitions"]
        )

    # The command line.

    def addresses_of(self, nodes: Iterable[int]) -> str:
        return ",".join(self.addresses[node] for node in nodes)

    def cli(self, *nodes: int) -> Cli:
        """It contacts these nodes, or by default the brokers."""
        return Cli(RAFTLINE, self.addresses_of(nodes or self.brokers), self.client_flags())

    def command(self, *arguments: str) -> list[str]:
        return self.cli().command(*arguments)

    def run(self, *arguments: str, stdin: str = "") -> str:
        return self.cli().run(*arguments, stdin=stdin)

    def ask(self, broker: int, *arguments: str) -> Any:
        """The answer of this one broker."""
        return self.cli(broker).ask(*arguments)

    def partitions(self, topic: str) -> list[dict[str, Any]]:
        return list(self.cli().ask("topic", "describe", topic)["partitions"])
