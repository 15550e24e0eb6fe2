"""One controller or broker: its host, its disk and its process."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commands import Failure, run, wait_for
from disk import Disk
from network import Host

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
        self.flags: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._symptoms, self._library = work / f"{self.name}-symptoms", work / "sickness.so"
        self._symptoms.mkdir()
        if not self._library.exists():
            run("cc", "-shared", "-fPIC", "-o", self._library, SICKNESS, "-ldl")

    def __repr__(self) -> str:
        return self.name

    def start(self) -> None:
        place = ["--id", self.id, "--data-dir", self.data, "--listen", self.address]
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            command = self.host.command(self.binary, self.role, *place, "--auth=false", *self.flags)
            env = os.environ | {"LD_PRELOAD": str(self._library), "SICKNESS": str(self._symptoms)}
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env
            )

    @contextmanager
    def sick_with(self, symptom: str) -> Iterator[None]:
        (self._symptoms / symptom).touch()
        try:
            yield
        finally:
            (self._symptoms / symptom).unlink()

    def signal(self, number: signal.Signals) -> None:
        assert self.process
        self.process.send_signal(number)

    def has_exited(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._reap()

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        if (status := self._reap()) != 0:
            raise Failure(f"{self} ended a clean stop with {status}")

    def expect_refusal(self, *causes: str) -> None:
        """It must end in an orderly way, with an error that has one of `causes`."""
        status, last_words = self._reap(), self.logged().rpartition("error: ")[2]
        if status != 1 or not any(cause in last_words for cause in causes):
            raise Failure(f"{self} ended with {status} and {last_words[-300:]!r}, and not for {causes}")

    def wipe(self) -> None:
        shutil.rmtree(self.data)

    def logged(self) -> str:
        """Since its last start."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def _reap(self) -> int:
        assert self.process
        wait_for(f"{self} to exit", self.has_exited, pause=0.01)
        status, self.process = self.process.returncode, None
        return status
