"""What this machine is, what its disk and loopback can do, and what a process costs. Linux only."""

import contextlib
import errno
import math
import mmap
import os
import socket
import statistics
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MB, GB, MIB = 10**6, 10**9, 1 << 20
DIRECT_IN_FLIGHT = 4


def describe() -> str:
    model = _field(Path("/proc/cpuinfo"), "model name")
    memory = int(_field(Path("/proc/meminfo"), "MemTotal").split()[0]) / MIB
    version = ".".join(os.uname().release.split(".")[:2])
    return f"{len(os.sched_getaffinity(0))} cores ({model}), {memory:.0f} GiB, Linux {version}"


def _field(path: Path, name: str) -> str:
    rows = (line.partition(":") for line in path.read_text().splitlines())
    return next((value.strip() for key, _, value in rows if key.strip() == name), "unknown")


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and system time, from each process's own clock, which is finer than /proc's ticks."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def memory_mb(pids: Iterable[int]) -> float:
    """Proportional set size: a page that several of the processes share counts once."""
    return sum(int(_field(Path(f"/proc/{pid}/smaps_rollup"), "Pss").split()[0]) for pid in pids) * 1024 / MB


def resident_mb(pid: int, field: str) -> float:
    """`VmRSS` for the present, or `VmHWM` for the peak."""
    return int(_field(Path(f"/proc/{pid}/status"), field).split()[0]) * 1024 / MB


def disk_bytes_read(pids: Iterable[int]) -> int:
    return sum(int(_field(Path(f"/proc/{pid}/io"), "read_bytes")) for pid in pids)


def compiler_threads(pid: int) -> dict[int, float]:
    """The CPU seconds of each thread of a JVM's JIT compiler, by its id."""
    threads = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name, _, rest = (task / "stat").read_text().rpartition(")")
            if "CompilerThre" in name:
                threads[int(task.name)] = sum(map(int, rest.split()[11:13])) / os.sysconf("SC_CLK_TCK")
    return threads


def disk_limit(folder: Path, seconds: float, cached: bool) -> tuple[float, float]:
    """The MB/s and the CPU s/GB of three writers, as for three replicas, which sync after every 8 MiB.

    Unless `cached`, each then releases its pages, so that the kernel need not find new ones.
    """
    block, started, cpu = os.urandom(MIB), time.monotonic(), time.process_time()
    paths = [folder / f"disk-{index}" for index in range(3)]

    def write(path: Path) -> int:
        with path.open("wb", buffering=0) as file:
            while time.monotonic() < started + seconds and file.tell() < 2 * GB:
                for _ in range(8):
                    file.write(block)
                os.fdatasync(file.fileno())
                if not cached:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return file.tell()

    with ThreadPoolExecutor(len(paths)) as pool:
        written = sum(pool.map(write, paths))
    limit = written / MB / (time.monotonic() - started), (time.process_time() - cpu) / (written / GB)
    for path in paths:
        path.unlink()
    os.sync()
    return limit


def direct_limit(folder: Path, seconds: float) -> tuple[float, float]:
    """The same for three writers with O_DIRECT, each with several writes of 1 MiB in flight.

    Their files are allocated first, since ext4 lets only one write at a time extend a file.
    Both figures are NaN if the file system refuses O_DIRECT.
    """
    # A mapping is aligned to a page.
    block = mmap.mmap(-1, MIB)
    block.write(os.urandom(MIB))
    blocks = 2 * GB // MIB

    def write(file: int, first: int) -> int:
        written = 0
        for index in range(first, blocks, DIRECT_IN_FLIGHT):
            written += os.pwrite(file, block, index * MIB)
            if index % 8 == 0:
                os.fdatasync(file)
            if time.monotonic() > started + seconds:
                break
        os.fdatasync(file)
        return written

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.sync)
        files = []
        for path in (folder / f"direct-{index}" for index in range(3)):
            cleanup.callback(path.unlink, missing_ok=True)
            try:
                files.append(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT, 0o600))
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                return math.nan, math.nan
            cleanup.callback(os.close, files[-1])
            os.posix_fallocate(files[-1], 0, blocks * MIB)
        started, cpu = time.monotonic(), time.process_time()
        with ThreadPoolExecutor(len(files) * DIRECT_IN_FLIGHT) as pool:
            writes = [pool.submit(write, file, first) for file in files for first in range(DIRECT_IN_FLIGHT)]
        written = sum(one.result() for one in writes)
        return written / MB / (time.monotonic() - started), (time.process_time() - cpu) / (written / GB)


def sync_ms(folder: Path, writers: int, seconds: float) -> float:
    """The median time until each of some writers has overwritten 1 KiB of its own file, and synced it."""
    times: list[float] = []
    rounds = threading.Barrier(writers, lambda: times.append(time.monotonic()))

    def write(path: Path) -> None:
        with path.open("wb", buffering=0) as file:
            while len(times) < 2 or times[-1] < times[0] + seconds:
                os.pwrite(file.fileno(), os.urandom(1024), 0)
                os.fdatasync(file.fileno())
                rounds.wait(60)
        path.unlink()

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(write, [folder / f"sync-{index}" for index in range(writers)]))
    return 1000 * statistics.median(later - earlier for earlier, later in zip(times, times[1:], strict=False))


def loopback_mb_per_s(seconds: float) -> float:
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:

        def drain() -> int:
            buffer = bytearray(MIB)
            with server.accept()[0] as receiver:
                return sum(iter(lambda: receiver.recv_into(buffer), 0))

        received, block, started = pool.submit(drain), os.urandom(MIB), time.monotonic()
        with socket.create_connection(server.getsockname()) as sender:
            while time.monotonic() < started + seconds:
                sender.sendall(block)
        return received.result() / MB / (time.monotonic() - started)
