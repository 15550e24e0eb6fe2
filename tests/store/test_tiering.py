"""Records leave the disks, and are read back through a real store."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients import read_all, values
from raftline_testing.cli import ROOT
from raftline_testing.processes import attempt
from raftline_testing.waiting import until
from servers import Azurite, StoredCluster

PARTITIONS = 3
TIERED = ["segment.bytes=256KiB", "local.retention.bytes=0"]


def real_text():
    """The manual and the sources of the storage engine, about 1 MB."""
    files = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("storage/src/**/*.rs")])
    return [line for file in files for line in file.read_text().split("\n") if line.strip()]


def is_evicted(cluster, topic):
    usage = cluster.cli().ask("topic", "describe", topic)
    return all(one["evicted_bytes"] and one["bytes"] <= 2**20 for one in usage["partitions"])


def write(cluster, spawn, partition, lines):
    producer = spawn(*cluster.command("produce", "text", "--partition", str(partition)))
    producer.write(lines)
    return producer


def read(cluster, partition, *flags):
    return cluster.command("consume", "text", "--partition", str(partition), "--until-end", *flags)


def assert_no_orphan(cluster, topic):
    def is_down_to(needed):
        """Beside the records there are one catalog and one copy of the metadata."""
        kinds = sorted(name.split("/")[0] for name in cluster.objects())
        return kinds == ["catalogs", *["data"] * (needed + 1)]

    def needed():
        cluster.run("cluster", "backup")
        return cluster.cli().ask("cluster", "backup", "--verify")["objects"]

    cluster.run("cluster", "config", "set", "backup.retention.ms=0", "backup.interval.ms=1s")
    assert needed() > 0
    until(lambda: is_down_to(needed()))
    cluster.run("topic", "delete", topic, "--purge", "--yes")
    until(lambda: is_down_to(0))


def test_a_text_is_read_back_while_brokers_and_the_store_are_killed(tmp_path, minio, spawn):
    text, written = real_text(), [[] for _ in range(PARTITIONS)]
    with StoredCluster(tmp_path / "prod", minio).started() as cluster:
        cluster.run("cluster", "config", "set", "backup.interval.ms=300ms")
        cluster.create("text", PARTITIONS, TIERED)
        for stage, victim in enumerate([101, "store", 102, "controller", "store", "disk"]):
            if stage == 3:
                moment, later = time.time(), len(written[0])
            lines = [f"{stage} {line}" for line in text]
            producers = [write(cluster, spawn, partition, lines) for partition in range(PARTITIONS)]
            node = {"controller": cluster.cli().ask("quorum", "status")["leader"], "disk": 103}.get(
                victim, victim
            )
            if victim == "store":
                minio.kill()
            else:
                cluster.kill(node)
            for producer, all_lines in zip(producers, written, strict=True):
                producer.finish()
                all_lines += lines
            if victim == "store":
                minio.start()
            elif victim == "disk":
                shutil.rmtree(cluster.data_dir(node))
            cluster.start_missing()
        until(lambda: is_evicted(cluster, "text"))

        # The readers begin while the store is down, and must keep their places through all that follows.
        minio.kill()
        readers = [spawn(*read(cluster, partition, "--from-beginning")) for partition in range(PARTITIONS)]
        with ThreadPoolExecutor() as pool:
            over_kafka = pool.submit(
                read_all, cluster.bootstrap, "text", PARTITIONS, auto_offset_reset="error"
            )
            cluster.kill(cluster.partitions("text")[0]["leader"])
            cluster.create("fresh", 1)
            cluster.run("produce", "fresh", stdin="written without the store\n")
            assert cluster.run("consume", "fresh", "--last", "1") == "written without the store\n"
            until(lambda: cluster.cli().ask("cluster", "status")["object_store"]["overdue"])
            assert [reader.lines() for reader in readers] == [[]] * PARTITIONS
            minio.start()
            until(lambda: readers[1].lines())
            minio.kill()
            cluster.start_missing()
            minio.start()
            for partition, reader in enumerate(readers):
                assert reader.wait() == 0, reader.tail()
                assert reader.lines() == written[partition]
                own = [message for message in over_kafka.result() if message.partition() == partition]
                assert values(own) == [line.encode() for line in written[partition]]

        since = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1000):03}Z"
        first = cluster.run(
            "consume", "text", "--partition", "0", "--from", since, "--max", "1", "--format", "%o"
        )
        assert int(first) == later
        found = cluster.run("consume", "text", "--partition", "2", "--text", "recovery point")
        assert found.split("\n")[:-1] == [line for line in written[2] if "recovery point" in line]
        cluster.run("topic", "delete", "fresh", "--purge", "--yes")
        assert_no_orphan(cluster, "text")


def test_a_store_that_hangs_holds_up_no_write_fresh_read_or_failover(tmp_path, minio):
    with StoredCluster(tmp_path / "prod", minio, controllers=(1,)).started() as cluster:
        cluster.run("cluster", "config", "set", "backup.interval.ms=300ms")
        cluster.create("text", 1, TIERED)
        text = "".join(f"{line}\n" for line in real_text() * 2)
        cluster.run("produce", "text", stdin=text)
        until(lambda: is_evicted(cluster, "text"))
        minio.process.signal(signal.SIGSTOP)
        for round_ in range(2):
            cluster.kill(cluster.partitions("text")[0]["leader"])
            cluster.run("produce", "text", stdin=f"{text}last of {round_}\n")
            assert cluster.run("consume", "text", "--last", "1") == f"last of {round_}\n"
            cluster.start_missing()
        until(lambda: cluster.cli().ask("cluster", "status")["verdict"] == "degraded")
        minio.process.signal(signal.SIGCONT)
        until(lambda: cluster.cli().ask("cluster", "status")["verdict"] == "healthy")
        whole = cluster.run(*["consume", "text", "--from-beginning", "--until-end"])
        assert whole == f"{text}{text}last of 0\n{text}last of 1\n"


def test_azure_tiers_and_restores(tmp_path):
    text = "".join(f"{line}\n" for line in real_text() * 2)
    with Azurite(tmp_path / "azurite").started() as azure:
        with StoredCluster(tmp_path / "old", azure, (1,), (101,)).started() as old:
            old.create("text", 1, TIERED)
            old.run("produce", "text", stdin=text)
            old.run("cluster", "backup")
            until(lambda: is_evicted(old, "text"))
            assert old.run(*["consume", "text", "--from-beginning", "--until-end"]) == text
        with StoredCluster(tmp_path / "new", azure, (1,), (101,)).started() as new:
            new.run("cluster", "restore", "--from", old.url)
            assert new.run(*["consume", "text", "--from-beginning", "--until-end"]) == text
            until(lambda: not new.cli().ask("cluster", "status")["object_store"]["depends_on"])
            new.run("topic", "trim", "text", "--before", str(text.count("\n")), "--yes")
            new.run("produce", "text", stdin=text)
            assert_no_orphan(new, "text")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"AWS_SECRET_ACCESS_KEY": "wrong"}, "lack the right to list objects"), ({}, "there is no such bucket")],
)
def test_a_store_that_refuses_is_named_and_stops_nothing(tmp_path, minio, change, complaint):
    cluster = StoredCluster(tmp_path / "prod", minio, (1,), (101,))
    cluster.environment |= change
    cluster.url = cluster.url if change else "s3://elsewhere/prod"
    with cluster.started():
        cluster.create("text", 1, TIERED)
        cluster.run("produce", "text", stdin="kept\n")
        assert cluster.run("consume", "text", "--last", "1") == "kept\n"
        for node in cluster.running.values():
            until(lambda node=node: complaint in node.logged())
        refused = attempt(*cluster.command("cluster", "backup", "--timeout", "1s"))
        assert refused.returncode == 1 and complaint in refused.stderr
