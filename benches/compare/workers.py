"""Runs a client's jobs in processes of their own, so that Python's global lock does not limit a load."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import machine
from clusters import Servers
from machine import GB, MB
from wire import PATIENCE_S

T = TypeVar("T")
FORK = multiprocessing.get_context("fork")


class Worker(Generic[T]):
    """A fork, which inherits open connections, and runs its job once it is started. Leaving kills it."""

    def __init__(self, job: Callable[[], T]) -> None:
        self.job, self.cpu_s = job, 0.0

    def __enter__(self) -> Self:
        self.pipe, theirs = FORK.Pipe()

        def run() -> None:
            self.pipe.close()
            theirs.send("ready")
            theirs.recv()
            cpu = time.process_time()
            try:
                theirs.send((self.job(), time.process_time() - cpu))
            except Exception as error:
                theirs.send((error, 0))
            # Exiting takes CPU time, which the other workers' measurement should not pay for.
            theirs.poll(PATIENCE_S)

        self.process = FORK.Process(target=run, daemon=True)
        self.process.start()
        theirs.close()
        self.pipe.recv()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def start(self) -> None:
        self.pipe.send("start")

    def result(self) -> T:
        answer: tuple[T | Exception, float] = self.pipe.recv()
        outcome, self.cpu_s = answer
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


@dataclass
class Throughput:
    mb_per_s: float
    cpu_s_per_gb: float
    client_cpu_s_per_gb: float
    # What the servers read from the disk, in percent of what was moved.
    disk_percent: float

    def figures(self, name: str) -> dict[str, float]:
        return {
            name: self.mb_per_s,
            f"{name}_cpu": self.cpu_s_per_gb,
            f"{name}_client_cpu": self.client_cpu_s_per_gb,
            f"{name}_disk": self.disk_percent,
        }


def metered(servers: Servers, jobs: Sequence[Callable[[], int]]) -> Throughput:
    """Runs the jobs side by side. Each returns the number of bytes that it moved."""
    with ExitStack() as running:
        workers = [running.enter_context(Worker(job)) for job in jobs]
        disk, cpu = machine.disk_bytes_read(servers.pids()), servers.cpu_seconds()
        started = time.monotonic()
        for worker in workers:
            worker.start()
        moved = sum(worker.result() for worker in workers)
        return Throughput(
            moved / MB / (time.monotonic() - started),
            (servers.cpu_seconds() - cpu) / (moved / GB),
            sum(worker.cpu_s for worker in workers) / (moved / GB),
            100 * (machine.disk_bytes_read(servers.pids()) - disk) / moved,
        )
