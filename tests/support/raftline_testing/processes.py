"""Commands that run to their end, and child processes. A command's words may be paths or numbers."""

import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .waiting import DEADLINE, Failure

STDOUT_CHARACTERS_SHOWN = 10_000
LOG_LINES_SHOWN = 40


def attempt(
    *command: object, stdin: str = "", timeout: float | None = DEADLINE, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, whatever its exit status. `options` go to `subprocess.run`."""
    words = [str(word) for word in command]
    return subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=timeout, **options)


def run(*command: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
    """Like `attempt`, for a command that must exit with `status`."""
    done = attempt(*command, **options)
    if done.returncode != status:
        printed = done.stdout[-STDOUT_CHARACTERS_SHOWN:] + done.stderr
        raise Failure(f"`{' '.join(done.args)}` ended with {done.returncode}:\n{printed}")
    return done


def output(*command: object, **options: Any) -> str:
    """The stdout of a command that must succeed."""
    return run(*command, **options).stdout


def succeeds(*command: object, **options: Any) -> bool:
    return attempt(*command, **options).returncode == 0


def tail(log: Path) -> str:
    """The last lines of a log, under its name."""
    return "\n".join([f"---- {log.name}", *log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]])


class Process:
    """A child process. Its output goes to files, so that it never waits for the test to read.

    Stderr is appended to STEM.log, which so spans restarts. Stdout replaces STEM.out, or with `merged` goes
    to the log too. `options` go to `subprocess.Popen`.
    """

    def __init__(self, stem: Path, command: Iterable[object], merged: bool = False, **options: Any) -> None:
        self.log = Path(f"{stem}.log")
        self.out = self.log if merged else Path(f"{stem}.out")
        words = [str(word) for word in command]
        with self.log.open("ab") as log, self.out.open("ab" if merged else "wb") as out:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                words, stdin=subprocess.PIPE, stdout=out, stderr=log, text=True, **options
            )
        assert self._child.stdin
        self.pid, self.stdin = self._child.pid, self._child.stdin

    def write(self, lines: Iterable[str]) -> None:
        self.stdin.writelines(f"{line}\n" for line in lines)
        self.stdin.flush()

    def lines(self) -> list[str]:
        """The whole lines that the process has printed so far. It must not have failed."""
        assert not self._child.poll(), self.tail()
        return self.out.read_text().split("\n")[:-1]

    def logged(self) -> str:
        """What this process has logged, without the lines of earlier ones."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def tail(self) -> str:
        return tail(self.log)

    def has_exited(self) -> bool:
        return self._child.poll() is not None

    def wait(self, timeout: float = DEADLINE) -> int:
        """Returns the exit status."""
        return self._child.wait(timeout)

    def signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def finish(self) -> None:
        """Closes stdin, upon which the process must exit with 0."""
        self.stdin.close()
        assert self.wait() == 0, self.tail()

    def stop(self, timeout: float = DEADLINE) -> None:
        """Sends SIGTERM, upon which the process must exit with 0."""
        self._child.terminate()
        assert self.wait(timeout) == 0, self.tail()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()


Spawn = Callable[..., Process]


@contextmanager
def spawning(folder: Path) -> Iterator[Spawn]:
    """Starts processes that end with the block. Their logs are then printed, for pytest to show."""
    started: list[Process] = []

    def spawn(*command: object) -> Process:
        started.append(Process(folder / f"client-{len(started)}", command))
        return started[-1]

    try:
        yield spawn
    finally:
        for process in started:
            process.kill()
            print(process.tail())
