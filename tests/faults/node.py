"""One controller or broker: its host, its disk and its process."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commands import run, wait_for
from disk import Disk
from network import Host
from raftline_testing.processes import Process
from raftline_testing.waiting import Failure

SICKNESS = Path(__file__).resolve().parents[1] / "support/src/sickness.c"


class Node:
    def __init__(self, binary: Path, work: Path, role: str, id: int) -> None:
        self.binary, self.role, self.id = binary, role, id
        self.name = f"{role}-{id}"
        self.host = Host(id)
        self.address = f"{self.host.address}:9092"
        self.disk = Disk(work / "images" / self.name, work / self.name)
        self.data = self.disk.path / "data"
        self.log = work / f"{self.name}.log"
        self.arguments: list[str] = []
        self.process: Process | None = None
        self._symptoms, self._library = work / f"{self.name}-symptoms", work / "sickness.so"
        self._symptoms.mkdir()
        if not self._library.exists():
            run("cc", "-shared", "-fPIC", "-o", self._library, SICKNESS, "-ldl")

    def __repr__(self) -> str:
        return self.name

    def start(self) -> None:
        command = self.host.command(self.binary, *self.arguments)
        env = os.environ | {"LD_PRELOAD": str(self._library), "SICKNESS": str(self._symptoms)}
        self.process = Process(self.log.with_suffix(""), command, merged=True, env=env)

    @contextmanager
    def sick_with(self, symptom: str) -> Iterator[None]:
        (self._symptoms / symptom).touch()
        try:
            yield
        finally:
            (self._symptoms / symptom).unlink()

    def signal(self, number: signal.Signals) -> None:
        assert self.process
        self.process.signal(number)

    def has_exited(self) -> bool:
        return self.process is not None and self.process.has_exited()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._reap()

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        if (status := self._reap().wait()) != 0:
            raise Failure(f"{self} ended a clean stop with {status}")

    def expect_refusal(self, *causes: str) -> None:
        """It must end in an orderly way, with an error that has one of `causes`."""
        ended = self._reap()
        status, last_words = ended.wait(), ended.logged().rpartition("error: ")[2]
        if status != 1 or not any(cause in last_words for cause in causes):
            raise Failure(f"{self} ended with {status} and {last_words[-300:]!r}, and not for {causes}")

    def wipe(self) -> None:
        shutil.rmtree(self.data)

    def logged(self) -> str:
        """Since its last start."""
        assert self.process
        return self.process.logged()

    def _reap(self) -> Process:
        assert self.process
        wait_for(f"{self} to exit", self.has_exited, pause=0.01)
        ended, self.process = self.process, None
        return ended
