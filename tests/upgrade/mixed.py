"""Three controllers and three brokers, each of which runs either the previous release or the new one."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from raftline_testing.cli import RAFTLINE, Cli
from raftline_testing.cluster import BROKERS, Cluster
from raftline_testing.processes import attempt, succeeds
from raftline_testing.secured import SecuredCluster
from raftline_testing.waiting import until

OLD, NEW = "old", "new"
BINARIES = {OLD: os.environ["OLD_BINARY"], NEW: RAFTLINE}
CONTROLLERS = (1, 2, 3)
COORDINATOR_PARTITIONS = 50


def role(node: int) -> str:
    return "broker" if node in BROKERS else "controller"


def coordinator_partition(name: str) -> int:
    """From Java's `String.hashCode`."""
    code = 0
    for letter in name:
        code = (31 * code + ord(letter) + 2**31) % 2**32 - 2**31
    return abs(code) % COORDINATOR_PARTITIONS


class MixedCluster(Cluster):
    """Every node starts on the previous release."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, CONTROLLERS)
        self.releases = dict.fromkeys(self.addresses, OLD)

    def program(self, node: int) -> list[str]:
        return [BINARIES[self.releases[node]]]

    def nodes_on(self, release: str) -> list[int]:
        return [node for node, own in self.releases.items() if own == release]

    def attempt(
        self, command: str, *, via: tuple[int, ...] = CONTROLLERS, cli: str = NEW, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command, split at spaces, with the command line of the release `cli`."""
        client = Cli(BINARIES[cli], self.addresses_of(via), self.client_flags())
        return attempt(*client.command(*command.split()), stdin=stdin)

    def output(self, command: str, **how: Any) -> str:
        done = self.attempt(command, **how)
        assert done.returncode == 0, f"{done.args}: {done.stderr}"
        return done.stdout

    def look(self, command: str, via: tuple[int, ...] = CONTROLLERS) -> Any:
        """The answer to a question, for which it waits through an election or a failover."""
        answers: list[Any] = []

        def is_answered() -> bool:
            self.assert_none_crashed()
            done = self.attempt(f"{command} --json", via=via)
            if done.returncode == 0:
                answers.append(json.loads(done.stdout))
            else:
                print(f"`{command}`: {done.stderr}")
            return bool(answers)

        until(is_answered)
        return answers[0]

    def is_in_sync(self, node: int) -> bool:
        return succeeds(*self.program(node), "probe", "--in-sync", self.addresses[node])

    def wait_for_health(self, started: int) -> None:
        """As the manual says to, after the start of a node."""

        def is_whole() -> bool:
            self.assert_none_crashed()
            return (
                self.is_in_sync(started)
                and self.attempt("cluster status --check").returncode == 0
                and [voter["lag"] for voter in self.look("quorum status")["voters"]] == [0] * len(CONTROLLERS)
            )

        until(is_whole)

    def stop(self, node: int) -> None:
        if node in BROKERS:
            until(lambda: self.attempt(f"cluster status --can-stop {node}").returncode == 0)
        super().stop(node)
        self.wait_until_missed(node)

    def wait_until_missed(self, node: int) -> None:
        if node in BROKERS:
            until(lambda: self.broker_states()[node][0] == "fenced")
        else:
            until(lambda: self.look("quorum status")["leader"] != node)

    def broker_states(self) -> dict[int, tuple[str, int]]:
        return {one["id"]: (one["state"], one["epoch"]) for one in self.look("cluster status")["brokers"]}

    def start(self, node: int, release: str) -> None:
        self.releases[node] = release
        self.launch(node)
        self.wait_for_health(node)

    def roll_back(self, node: int) -> None:
        """With its directory as it is, or with an empty one if the previous release refuses the files."""
        self.stop(node)
        self.releases[node] = OLD
        self.launch(node)
        process = self.running[node]
        until(lambda: process.has_exited() or self.is_in_sync(node))
        if process.has_exited():
            assert "run a newer" in process.logged(), process.tail()
            print(f"{role(node)} {node} goes back with an empty directory")
            shutil.rmtree(self.data_dir(node))
            self.launch(node)
        self.wait_for_health(node)

    def activate(self, controller: int) -> int:
        """Makes it the active controller, and returns its epoch."""
        quorum: dict[str, int] = {}

        def is_active() -> bool:
            quorum.update(self.look("quorum status"))
            if quorum["leader"] != controller:
                # On a slow machine another voter can win the election.
                print(self.attempt(f"quorum transfer {controller}").stderr, end="")
            return quorum["leader"] == controller

        until(is_active)
        return quorum["epoch"]

    def prefer(self, broker: int, topic: str, partition: int) -> None:
        replicas = ",".join(map(str, sorted(BROKERS, key=lambda one: one != broker)))
        self.output(f"topic alter {topic} --partition {partition} --assign {replicas}", via=BROKERS)


class SecuredMixedCluster(MixedCluster, SecuredCluster):
    pass
