"""Child processes, and the commands that start each client. `install` builds what they name."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / os.environ.get("CARGO_TARGET_DIR", "target")
BUILT = TARGET / "clients"
RAFTLINE = os.environ.get("TEST_BINARY", f"{TARGET}/debug/raftline")

# Short runs start sooner without the optimising compiler.
JAVA = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
JAVA += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{BUILT}/classes:{BUILT}/jars/*"]

CLIENTS: dict[str, Sequence[object]] = {
    "java": [*JAVA, "Client"],
    "librdkafka": [sys.executable, HERE / "librdkafka.py"],
    "franz-go": [BUILT / "go-clients", "franz-go"],
    "sarama": [BUILT / "go-clients", "sarama"],
    "kafkajs": ["node", HERE / "node" / "client.js"],
}

# Only a test that is going to fail waits this long.
DEADLINE = 120


def run(*command: object, stdin: str = "", status: int = 0) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, which must come with `status`."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == status, f"{words} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


class Process:
    """Its output goes to files, so that it never waits for the test to read."""

    def __init__(self, stem: Path, command: Iterable[object]) -> None:
        self.out, self.log = stem.with_suffix(".out"), stem.with_suffix(".log")
        with self.out.open("w") as out, self.log.open("a") as log:
            command = [str(word) for word in command]
            self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=log, text=True)
        assert self.child.stdin
        self.stdin = self.child.stdin

    def write(self, lines: Iterable[str]) -> None:
        self.stdin.writelines(f"{line}\n" for line in lines)
        self.stdin.flush()

    def lines(self) -> list[str]:
        """The whole lines that it has printed so far. It must not have failed."""
        assert not self.child.poll(), self.tail()
        return self.out.read_text().split("\n")[:-1]

    def finish(self) -> None:
        """Closes its input, upon which it must end well."""
        self.stdin.close()
        assert self.child.wait(DEADLINE) == 0, self.tail()

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def tail(self) -> str:
        return "\n".join([f"---- {self.log.name}", *self.log.read_text().splitlines()[-40:]])
