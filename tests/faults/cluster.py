"""Three controllers and three brokers, and what an operator can ask them."""

from pathlib import Path
from typing import Any

import network
from commands import run, wait_for
from node import Node
from raftline_testing.addresses import serves
from raftline_testing.cli import Cli, is_healthy, node_arguments
from raftline_testing.waiting import Failure

DISK_RESERVE = 64 << 20
BROKER_FLAGS = f"--replica-lag 3s --retention-check 1s --scrub-interval 3s --disk-reserve {DISK_RESERVE}"
CONTROLLER_FLAGS = "--snapshot-every 20 --history-bytes 1MiB"


def addresses(nodes: list[Node]) -> str:
    return ",".join(node.address for node in nodes)


class Cluster:
    def __init__(self, binary: Path, work: Path) -> None:
        self.binary, self.work = binary, work
        self.controllers = [Node(binary, work, "controller", id) for id in (1, 2, 3)]
        self.brokers = [Node(binary, work, "broker", id) for id in (101, 102, 103)]
        self.nodes = self.controllers + self.brokers
        self.bootstrap = addresses(self.brokers)
        quorum = {node.id: node.address for node in self.controllers}
        for node in self.nodes:
            flags = CONTROLLER_FLAGS if node in self.controllers else BROKER_FLAGS
            place = node_arguments(node.id, node.data, node.address, quorum)
            node.arguments = [*place, "--auth=false", *flags.split()]

    def create(self) -> None:
        network.create_bridge()
        # The images are in memory, so that the machine's other work cannot slow a sync.
        (self.work / "images").mkdir()
        run("mount", "-t", "tmpfs", "tmpfs", self.work / "images")
        for node in self.nodes:
            node.host.create()
            node.disk.create()
            node.start()
        self.wait_until_healthy()

    def cli(self, nodes: list[Node] | None = None) -> Cli:
        return Cli(self.binary, addresses(nodes or self.brokers), timeout=None)

    def command(self, arguments: str) -> list[str]:
        return self.cli().command(*arguments.split())

    def ask(self, arguments: str, nodes: list[Node] | None = None) -> dict[str, Any]:
        """Empty if there is no answer."""
        try:
            return self.cli(nodes).ask(*arguments.split())
        except Failure:
            return {}

    def active_controller(self, among: list[Node] | None = None) -> Node:
        nodes = among or self.controllers

        def find() -> Node | None:
            leader = self.ask("quorum status", nodes).get("leader")
            return next((node for node in nodes if node.id == leader), None)

        return wait_for(f"an active controller among {nodes}", find)

    def partitions(self, topic: str, nodes: list[Node] | None = None) -> list[dict[str, Any]]:
        return wait_for(f"a description of {topic}", lambda: self.ask(f"topic describe {topic}", nodes))[
            "partitions"
        ]

    def answers(self, node: Node) -> bool:
        """A node accepts connections, but does not answer, while it opens its files."""
        return serves(node.address, "/metrics", timeout=1)

    def replace_disk(self, node: Node) -> None:
        """Starts a stopped node with an empty directory. A controller's former self looks healthy for
        as long as nothing is committed, so this waits until it has been replaced."""

        def voters() -> set[str]:
            return {v["directory_id"] for v in self.ask("quorum status", self.controllers).get("voters", [])}

        def has_replaced_it() -> bool:
            return len(now := voters()) == len(before) and now != before

        before = wait_for("the voters", voters)
        node.wipe()
        node.start()
        if node in self.controllers:
            wait_for(f"{node} to get its vote back", has_replaced_it, pause=0.3)

    def check_running(self) -> None:
        for node in self.nodes:
            if node.has_exited():
                raise Failure(f"{node} exited unasked: {node.logged()[-1000:]}")

    def ailment(self) -> str | None:
        """What keeps the cluster from being whole, in the eyes of the quorum or of any broker."""
        voters = self.ask("quorum status", self.controllers).get("voters", [])
        if [voter["lag"] for voter in voters] != [0] * len(self.controllers):
            return f"the voters are {voters}"
        for node in self.brokers:
            status = self.ask("cluster status", [node])
            if not is_healthy(status, len(self.brokers)):
                return f"{node} says {status.get('problems', 'nothing')}"
        return None

    def wait_until_healthy(self) -> None:
        def is_whole() -> bool:
            self.check_running()
            return self.ailment() is None

        wait_for(lambda: f"a healthy cluster, and {self.ailment()}", is_whole, pause=0.3)
