"""Measures what an object store costs and gains, against MinIO on this machine.

    TEST_BINARY=target/release/raftline python3 tests/store/benchmark.py --store-folder /dev/shm

It needs `minio` and `curl` on the PATH, 35 GB of disk and 12 GB in the store's folder.
It takes about 12 minutes.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from raftline_testing.benchmarks import chosen_loads, report
from raftline_testing.cli import Cli
from raftline_testing.processes import output, succeeds
from raftline_testing.waiting import Patience
from servers import Minio, StoredCluster

PATIENCE = Patience(deadline=1200, pause=0.1)
PARTITIONS, RECORD_BYTES, REPLACED = 12, 100_000, 103


@dataclass(frozen=True)
class Sizes:
    backlog_bytes: int
    # Of each of the producers' turns, and how many there are with uploads and without.
    turn_seconds: int
    turns: int
    quiet_partitions: int
    # Between two recovery points, and the number of those intervals in which requests are counted.
    quiet_interval_seconds: int
    quiet_intervals: int


FULL, QUICK = Sizes(10**10, 20, 3, 1000, 60, 3), Sizes(10**8, 1, 1, 10, 1, 2)


def unhurried(cluster: StoredCluster) -> Cli:
    return Cli(cluster.cli().binary, cluster.bootstrap, timeout=PATIENCE.deadline)


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def latency(folder: Path, minio: Minio, sizes: Sizes) -> None:
    """The turns alternate on one cluster. Recovery points come every 10 s, so that each turn has some."""
    p99: dict[str, list[float]] = {"true": [], "false": []}
    with StoredCluster(folder / "latency", minio).started() as cluster:
        cluster.run("cluster", "config", "set", "backup.interval.ms=10s")
        load = ["bench", "produce", "--rate", "10000", "--duration", f"{sizes.turn_seconds}s"]
        for uploads in [*p99] * sizes.turns:
            measured = cluster.cli().ask(*load, "--set", f"remote.storage.enable={uploads}")
            p99[uploads].append(measured["latency_ms"]["p99"])
    with_uploads, without = (statistics.median(turns) for turns in p99.values())
    figure = f"{with_uploads:.2f} ms against {without:.2f} ms; turns {p99['true']} and {p99['false']}"
    report("Producers' p99 with uploads", figure, "within 25%", with_uploads <= 1.25 * without)


def replace_broker(cluster: StoredCluster, uses_store: bool) -> float:
    cluster.run("topic", "alter", "backlog", "--set", f"remote.storage.enable={str(uses_store).lower()}")
    cluster.stop(REPLACED)
    shutil.rmtree(cluster.data_dir(REPLACED))
    subprocess.run(["sync"], check=True)

    def is_back() -> bool:
        probe = [cluster.cli().binary, "probe", "--in-sync", cluster.addresses[REPLACED]]
        return succeeds(*probe) and cluster.sees_health(cluster.brokers[0])

    cluster.launch(REPLACED)
    return timed(lambda: PATIENCE.wait_for("the broker is in sync", is_back))


def raw_rate(cluster: StoredCluster, minio: Minio) -> float:
    """In MB/s: whole objects, over one connection for each partition, with nothing done to the bytes."""
    urls = [
        minio.http(f"{cluster.folder.name}/{name}") for name in cluster.objects() if name.startswith("data/")
    ]

    def fetch(share: list[str]) -> int:
        targets = [word for url in share for word in ("--output", "/dev/null", url)]
        sizes = output(*minio.curl("--write-out", "%{size_download} ", *targets), timeout=PATIENCE.deadline)
        return sum(map(int, sizes.split()))

    began = time.monotonic()
    with ThreadPoolExecutor(PARTITIONS) as pool:
        total = sum(pool.map(fetch, [urls[at::PARTITIONS] for at in range(min(PARTITIONS, len(urls)))]))
    return total / 1e6 / (time.monotonic() - began)


def backlog(folder: Path, minio: Minio, sizes: Sizes) -> None:
    with StoredCluster(folder / "backlog", minio).started() as cluster:
        cli, records = unhurried(cluster), sizes.backlog_bytes // RECORD_BYTES
        cluster.create("backlog", PARTITIONS, [f"segment.bytes={sizes.backlog_bytes // 1000}"])
        cli.run("bench", "produce", "--topic=backlog", f"--size={RECORD_BYTES}", f"--records={records}")
        cli.run("cluster", "backup")
        without, with_store = (replace_broker(cluster, uses_store) for uses_store in (False, True))
        figure = f"{with_store:.1f} s against {without:.1f} s: {without / with_store:.1f} times sooner"
        report("Replacing a broker", figure, "10 times", without >= 10 * with_store)

        def is_evicted() -> bool:
            usage: Any = cli.ask("topic", "describe", "backlog")
            return usage["evicted_bytes"] >= 0.95 * sizes.backlog_bytes

        cli.run("topic", "alter", "backlog", "--set", "local.retention.bytes=0")
        PATIENCE.wait_for("the backlog is evicted", is_evicted)
        raw, read = raw_rate(cluster, minio), cli.ask("bench", "consume", "backlog")
        assert read["records"] == records
        figure = f"{read['mb_per_s']:.0f} MB/s against {raw:.0f} MB/s: {read['mb_per_s'] / raw:.0%}"
        report("Reading from the store", figure, "80%", read["mb_per_s"] >= 0.8 * raw)
    shutil.rmtree(cluster.folder)
    with StoredCluster(folder / "restored", minio).started() as new:
        first = ["consume", "backlog", "--from-beginning", "--max", "1", "--format", "%o"]
        seconds = timed(lambda: (new.run("cluster", "restore", "--from", cluster.url), new.run(*first)))
        report("A restore, until its first read", f"{seconds:.1f} s", "5 s", seconds <= 5)


def count_requests(cluster: StoredCluster) -> int:
    pages = [
        output("curl", "--silent", "--noproxy", "*", f"http://{at}/metrics")
        for at in cluster.addresses.values()
    ]
    lines = [
        line for page in pages for line in page.splitlines() if line.startswith("raftline_store_requests")
    ]
    return sum(int(line.split()[-1]) for line in lines)


def requests(folder: Path, minio: Minio, sizes: Sizes) -> None:
    """Each partition gets a few records between any two recovery points."""
    with StoredCluster(folder / "quiet", minio).started() as cluster:
        interval = sizes.quiet_interval_seconds
        cluster.run("cluster", "config", "set", f"backup.interval.ms={interval}s")
        cluster.create("quiet", sizes.quiet_partitions)
        lines = "".join(f'{{"partition": {at}, "value": "quiet"}}\n' for at in range(sizes.quiet_partitions))
        cluster.run("cluster", "backup")
        time.sleep(interval / 2)
        before, began = count_requests(cluster), time.monotonic()
        for beat in range(1, 4 * sizes.quiet_intervals + 1):
            cluster.run("produce", "quiet", "--json", stdin=lines)
            time.sleep(max(0, began + beat * interval / 4 - time.monotonic()))
        an_hour = (count_requests(cluster) - before) * 3600 / (time.monotonic() - began)
        report("Requests an hour for quiet partitions", f"{an_hour:.0f}", "under 1,000", an_hour < 1000)


def main() -> None:
    flags = {"--store-folder": "for MinIO's; on another disk or in memory it is more like a real store"}
    for load, folder, options in chosen_loads(__doc__, [latency, backlog, requests], flags):
        with (
            tempfile.TemporaryDirectory(dir=options.store_folder or options.folder) as objects,
            Minio(Path(objects)).started() as minio,
        ):
            load(folder, minio, QUICK if options.quick else FULL)


if __name__ == "__main__":
    main()
