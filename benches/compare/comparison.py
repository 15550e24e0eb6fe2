"""The loads by name, the clusters that they run on, and their order, which is the same for every system."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import compaction
import cores
import machine
import nats
import producers
import production
import queues
import steps
import waiting
from clusters import Cluster, Java, Kafka, Raftline, Servers
from plan import Figures, Plan, note
from secured import Secured, SecuredKafka


@dataclass(frozen=True)
class Load:
    about: str
    # Takes a cluster and `plan`, and `java` if it uses that.
    measure: Callable[..., Figures]
    uses_java: bool = False
    # The systems on which no target needs it. They run it only when --only names it.
    spares: tuple[str, ...] = ()


def limits(folder: Path, plan: Plan) -> Figures:
    note("the disk and the loopback")
    figures = {}
    figures["disk"], figures["disk_cpu"] = machine.disk_limit(folder, plan.seconds, cached=True)
    figures["disk_uncached"], _ = machine.disk_limit(folder, plan.seconds, cached=False)
    figures["disk_direct"], figures["disk_direct_cpu"] = machine.direct_limit(folder, plan.seconds)
    return figures | {
        "sync_one": machine.sync_ms(folder, 1, plan.seconds / 10),
        "sync_three": machine.sync_ms(folder, 3, plan.seconds / 10),
        "loopback": machine.loopback_mb_per_s(plan.seconds / 5),
    }


RELEASE, KAFKA = ("release",), ("kafka",)
LOADS = {
    "disk": Load("what the disk and the loopback can do, with no cluster", limits),
    "idle": Load("a cold start, and the memory and CPU of idle nodes", steps.idle),
    "java": Load("ProducerPerformance and ConsumerPerformance", steps.java_tools, True, RELEASE),
    "transactions": Load("one transaction at a time", steps.transactions, True, RELEASE),
    "bulk": Load("large batches to 12 partitions", partial(steps.bulk, mode="fsync")),
    "single": Load("one record at a time", partial(steps.single, mode="fsync")),
    "wide": Load("batches of one record to 1,000 partitions", partial(steps.wide, mode="fsync")),
    "bulk-no-fsync": Load("bulk, without fsync", partial(steps.bulk, mode="no_fsync"), spares=RELEASE),
    "single-no-fsync": Load("single, without fsync", partial(steps.single, mode="no_fsync"), spares=RELEASE),
    "wide-no-fsync": Load("wide, without fsync", partial(steps.wide, mode="no_fsync"), spares=RELEASE),
    "backlog": Load("reading a topic just after it is written, and from the disk", steps.backlog),
    "grpc": Load("raftline's own client", steps.own_client),
    "waiting": Load("a small write beside ten waiting consumers", waiting.measure, spares=KAFKA),
    "production": Load("the production workload, and beside a late group", production.measure, True, RELEASE),
    "failures": Load("killed and frozen nodes", steps.failures, spares=RELEASE),
    "tls": Load("bulk and backlog, with TLS and logins", steps.bulk_and_backlog),
    "tls-production": Load("production, with TLS and logins", production.measure, True, RELEASE),
    "queue": Load("20 share consumers on one partition, and an idle one", queues.measure, True, RELEASE),
    "partitions": Load("10,000 partitions created, written and idle", steps.many_partitions),
    "producers": Load("10,000 short-lived producers", producers.measure),
    "compaction": Load("compaction of some keys, and of 8 times as many", compaction.measure, spares=RELEASE),
    "stages": Load("with 16 shards, the busiest lock or serial stage", cores.stages, True),
    "holds": Load("with 16 shards and 100,000 partitions, the longest hold of a lock", cores.longest_hold),
}
# These share a cluster. Java's tools come early, since they also warm Kafka up for the rest.
PLAIN = list(LOADS)[list(LOADS).index("idle") : list(LOADS).index("failures") + 1]
TLS = ["tls", "tls-production"]


def can_run(name: str, java: Java | None) -> bool:
    """Two of the three loads in `stages` need no Java."""
    return bool(java) or not LOADS[name].uses_java or name == "stages"


def run(name: str, cluster: Servers, java: Java | None, plan: Plan) -> Figures:
    if not can_run(name, java):
        return {}
    note(f"{cluster.name}: {name}")
    if isinstance(cluster, nats.Nats):
        measure = nats.bulk if name.startswith("bulk") else nats.single
        return measure(cluster, "fsync" if cluster.fsync else "no_fsync", plan)
    tools: dict[str, Any] = {"java": java} if LOADS[name].uses_java else {}
    figures = LOADS[name].measure(cluster, plan=plan, **tools)
    return {f"tls_{key}": value for key, value in figures.items()} if name in TLS else figures


@dataclass
class Session:
    """A new cluster, and the loads that take turns on it."""

    new_cluster: Callable[[], Servers]
    names: list[str]
    warm_up: Callable[[Cluster, Plan], None] | None = None

    def run(self, chosen: Collection[str], java: Java | None, plan: Plan, figures: Figures) -> None:
        """Fills `figures` as it goes, so that a failure loses only what comes after it."""
        names, warm_up = [name for name in self.names if name in chosen and can_run(name, java)], self.warm_up
        if not names:
            return
        with self.new_cluster() as cluster:
            note(
                f"{cluster.name}'s pids: "
                + ", ".join(f"{node.folder.name} {node.process.pid}" for node in cluster.nodes)
            )
            for name in names:
                if warm_up and name != "idle" and isinstance(cluster, Cluster):
                    warm_up(cluster, plan)
                    warm_up = None
                figures.update(run(name, cluster, java, plan))


def raftline_sessions(folder: Path, binary: Path) -> list[Session]:
    new = partial(Raftline, folder, binary)
    return [
        Session(new, PLAIN, steps.warm_up),
        Session(partial(Secured, folder, binary), TLS, steps.warm_up_tls),
        Session(new, ["queue"]),
        Session(new, ["partitions"]),
        Session(new, ["producers"]),
        Session(partial(new, size=1, broker_flags=compaction.BROKER_FLAGS), ["compaction"]),
    ]


def many_core_sessions(folder: Path, binary: Path) -> list[Session]:
    new = partial(Raftline, folder, binary)
    return [
        Session(partial(new, broker_flags=cores.BROKER_FLAGS), ["stages"]),
        Session(partial(new, broker_flags=cores.BROKER_FLAGS + cores.SWEEP_FLAGS), ["holds"]),
    ]


def kafka_sessions(folder: Path, java: Java, certifier: Path) -> list[Session]:
    new = partial(Kafka, folder, java)
    return [
        Session(new, [name for name in PLAIN if name != "grpc"], steps.warm_up),
        Session(partial(SecuredKafka, folder, java, certifier), TLS, steps.warm_up_tls),
        Session(partial(queues.QueueKafka, folder, java), ["queue"]),
        Session(new, ["partitions"]),
    ]


def nats_sessions(folder: Path, binary: Path) -> list[Session]:
    """Syncing is a setting of the server, not of a stream."""
    return [
        Session(partial(nats.Nats, folder, binary, fsync=True), ["bulk", "single"]),
        Session(partial(nats.Nats, folder, binary, fsync=False), ["bulk-no-fsync", "single-no-fsync"]),
    ]
