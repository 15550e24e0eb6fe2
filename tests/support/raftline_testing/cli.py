"""The binary under test: the arguments that start a node, and the command line as a client."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import output
from .waiting import DEADLINE

ROOT = Path(__file__).resolve().parents[3]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
RAFTLINE = os.environ.get("TEST_BINARY", f"{TARGET}/debug/raftline")


def node_arguments(node: int, data_dir: Path, address: str, controllers: Mapping[int, str]) -> list[str]:
    """`controllers` has the address of each controller by its id. Any other node is a broker."""
    place = ["--id", str(node), "--data-dir", str(data_dir), "--listen", address]
    if node in controllers:
        return ["controller", *place, "--quorum", ",".join(f"{id}@{at}" for id, at in controllers.items())]
    return ["broker", *place, "--controllers", ",".join(controllers.values())]


def is_healthy(status: Mapping[str, Any], brokers: int) -> bool:
    """Whether an answer to `cluster status` shows a healthy cluster of that many brokers."""
    return status.get("verdict") == "healthy" and len(status["brokers"]) == brokers


@dataclass(frozen=True)
class Cli:
    """The command line, with the nodes that it contacts and the flags that it logs in with."""

    binary: str | Path
    bootstrap: str
    login: Sequence[str] = ()
    timeout: float | None = DEADLINE

    def command(self, *arguments: str) -> list[str]:
        return [str(self.binary), *arguments, *self.login, "--bootstrap", self.bootstrap]

    def run(self, *arguments: str, stdin: str = "") -> str:
        """Returns stdout, or raises `Failure`."""
        return output(*self.command(*arguments), stdin=stdin, timeout=self.timeout)

    def ask(self, *arguments: str) -> Any:
        """Runs a command with --json, and returns its parsed answer."""
        return json.loads(self.run(*arguments, "--json"))
