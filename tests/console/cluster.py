"""A cluster of real processes on loopback. RAFTLINE names the binary."""

import json
import os
import random
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Self

PATIENCE_SECONDS = 120


def free_addresses(count: int) -> list[str]:
    """Below the range of outgoing connections, so that none takes a port before its node does.

    The other suites have other ranges, and may run meanwhile.
    """
    found: set[str] = set()
    while len(found) < count:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", random.randrange(11_000, 12_000)))
            except OSError:
                continue
            found.add(f"127.0.0.1:{probe.getsockname()[1]}")
    return list(found)


class Cluster:
    def __init__(self, folder: Path, controllers: int = 3, brokers: int = 3) -> None:
        self.binary = os.path.abspath(os.environ["RAFTLINE"])
        self.folder = folder
        self.controllers = list(range(1, 1 + controllers))
        self.brokers = list(range(101, 101 + brokers))
        nodes = self.controllers + self.brokers
        self.addresses = dict(zip(nodes, free_addresses(len(nodes)), strict=True))
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        try:
            for node in self.addresses:
                self.start(node)
            self.wait_until_healthy()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.processes)

    def start(self, node: int) -> None:
        quorum = ",".join(f"{id}@{self.addresses[id]}" for id in self.controllers)
        role = ["broker", "--controllers"] if node in self.brokers else ["controller", "--quorum"]
        # A killed broker is noticed at once. The long session is for one that the browser has starved.
        patience = [] if node in self.brokers else ["--session-timeout", "30s"]
        place = ["--id", str(node), "--data-dir", f"{self.folder}/{node}", "--listen", self.addresses[node]]
        self.processes[node] = subprocess.Popen([self.binary, *role, quorum, *place, *patience])

    def kill(self, *nodes: int) -> None:
        for node in nodes:
            self.processes[node].kill()
        for node in nodes:
            self.processes.pop(node).wait()

    def command(self, *arguments: str) -> list[str]:
        up = ",".join(self.addresses[id] for id in self.brokers if id in self.processes)
        return [self.binary, *arguments, "--bootstrap", up]

    def run(self, *arguments: str, stdin: str = "", check: bool = True) -> str:
        command = self.command(*arguments)
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "text": True, "timeout": PATIENCE_SECONDS}
        return subprocess.run(command, input=stdin, check=check, **options).stdout

    def wait_until_healthy(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            status = json.loads(self.run("cluster", "status", "--json", check=False) or "{}")
            if status.get("verdict") == "healthy" and len(status["brokers"]) == len(self.brokers):
                return
            assert time.monotonic() < deadline, f"the cluster did not get healthy: {status}"
            time.sleep(0.1)

    def url(self, fragment: str = "", broker: int = 101) -> str:
        return f"http://{self.addresses[broker]}/{fragment}"
