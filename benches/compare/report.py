"""The comparison's rows, and the target of each."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from compaction import FACTOR
from plan import Figures, Plan
from producers import PARTITIONS
from queues import WORKERS
from table import Row, number

PRODUCTION = {
    "production": "Production",
    "catch_up": "Production, a group catching up",
    "tls_production": "Production with TLS",
    "tls_catch_up": "Production with TLS, a group catching up",
}
BACKLOGS = {
    "read": "Reading a backlog",
    "read_cold": "Reading a backlog from the disk",
    "read_default": "Reading a backlog of default settings",
}
MODES = {"fsync": "fsync", "no_fsync": "no fsync"}
CORE = "% of a core"


class Known(Figures):
    """What was not measured is not a number, and so is all that follows from it."""

    def __missing__(self, key: str) -> float:
        return math.nan


class Results:
    def __init__(self, figures: Mapping[str, Figures], plan: Plan) -> None:
        self.plan, self.limits, self.nats = plan, Known(figures["limits"]), Known(figures["nats"])
        self.ours, self.kafka, self.release = (
            Known(figures[one]) for one in ("raftline", "kafka", "release")
        )
        for one in (self.ours, self.kafka, self.release):
            one["tls_bulk_share"] = 100 * one["tls_bulk_fsync"] / one["bulk_fsync"]
            one["tls_read_share"] = 100 * one["tls_read"] / one["read"]

    def row(self, label: str, unit: str, key: str, target: str = "", bound: float = math.nan) -> Row:
        return Row(label, unit, self.ours[key], self.kafka[key], target, bound, self.release[key])

    def of_kafka(self, label: str, unit: str, key: str, target: str, share: float) -> Row:
        return self.row(label, unit, key, target, share * self.kafka[key])

    def of_release(self, label: str, unit: str, key: str, target: str, share: float) -> Row:
        return self.row(label, unit, key, target, share * self.release[key])

    def rows(self) -> list[Row]:
        return [
            *self.writes(),
            *self.reads(),
            *self.production(),
            *self.waiting(),
            *self.tls(),
            *self.clients(),
            *self.queues(),
            *self.failures(),
            *self.sizes(),
            *self.against_nats(),
            *self.many_cores(),
        ]

    def writes(self) -> Iterator[Row]:
        disk, unsynced = (
            max(self.limits["disk"], self.limits["disk_uncached"]) / 3,
            self.kafka["bulk_no_fsync"],
        )
        yield self.row("Bulk write, fsync", "MB/s", "bulk_fsync", "90% of the disk", 0.9 * disk)
        yield self.of_release("Bulk write, fsync: CPU", "s/GB", "bulk_fsync_cpu", "Half the release's", 1 / 2)
        row = self.row("Bulk write, fsync against Kafka without", "MB/s", "bulk_fsync", "Above", unsynced)
        yield replace(row, kafka=unsynced)
        yield self.of_kafka("Bulk write, no fsync", "MB/s", "bulk_no_fsync", "3 times", 3)
        yield self.row("Bulk write, no fsync: CPU", "s/GB", "bulk_no_fsync_cpu", "A fixed cost", 4)
        yield self.of_release("Wide write, fsync", "MB/s", "wide_fsync", "2.5 times the release's", 2.5)
        yield self.row("Wide write, fsync: CPU", "s/GB", "wide_fsync_cpu")
        yield self.row("Wide write, no fsync", "MB/s", "wide_no_fsync")
        for rank in ("p50", "p99"):
            label, key = f"Single record, fsync: {rank}", f"single_fsync_{rank}"
            yield self.of_release(label, "ms", key, "No worse than the release", 1)
        yield self.of_kafka("Single record, no fsync: p50", "ms", "single_no_fsync_p50", "A third", 1 / 3)
        yield self.row("Single record, no fsync: p99", "ms", "single_no_fsync_p99")

    def reads(self) -> Iterator[Row]:
        for key, label in BACKLOGS.items():
            yield self.of_kafka(label, "MB/s", key, "Faster", 1)
            yield self.of_kafka(f"{label}: CPU", "s/GB", f"{key}_cpu", "Less", 1)

    def production(self) -> Iterator[Row]:
        for key, label in PRODUCTION.items():
            yield replace(self.row(f"{label}: p50", "ms", f"{key}_p50"), charted=False)
            yield self.of_kafka(f"{label}: p99", "ms", f"{key}_p99", "Half", 1 / 2)
            yield replace(self.row(f"{label}: p99.9", "ms", f"{key}_p999"), charted=False)
            yield self.of_kafka(f"{label}: CPU", CORE, f"{key}_cpu", "A third", 1 / 3)

    def waiting(self) -> Iterator[Row]:
        yield self.row("A small write's CPU, alone", "ms", "waiting_alone")
        twice = 2 * self.ours["waiting_alone"]
        for kind, how in [("session", "with sessions"), ("sessionless", "no sessions")]:
            label = f"Beside ten consumers that wait for 1 MB, {how}"
            yield self.row(label, "ms", f"waiting_patient_{kind}", "Twice that alone", twice)
            label = f"Beside ten default consumers, {how}"
            yield self.of_release(label, "ms", f"waiting_default_{kind}", "A tenth of the release's", 1 / 10)

    def tls(self) -> Iterator[Row]:
        def share(label: str, key: str, bound: float = math.nan) -> Row:
            return replace(self.row(f"{label}: share", "% of plain", key, bound=bound), charted=False)

        unsynced = self.kafka["tls_bulk_no_fsync"]
        yield self.of_kafka("With TLS: bulk write, fsync", "MB/s", "tls_bulk_fsync", "Ahead", 1)
        yield share("With TLS: bulk write, fsync", "tls_bulk_share", 80)
        row = self.row("With TLS: bulk write, fsync against Kafka without", "MB/s", "tls_bulk_fsync", "Ahead")
        yield replace(row, kafka=unsynced, bound=unsynced)
        yield self.of_kafka("With TLS: reading a backlog", "MB/s", "tls_read", "Ahead", 1)
        yield share("With TLS: reading a backlog", "tls_read_share")

    def clients(self) -> Iterator[Row]:
        yield self.row("ProducerPerformance, fsync", "MB/s", "java_fsync")
        yield self.row("ProducerPerformance, no fsync", "MB/s", "java_no_fsync")
        yield self.row("ConsumerPerformance", "MB/s", "java_read")
        yield self.row("A transaction, fsync: p50", "ms", "commit_p50")
        yield self.row("A transaction, fsync: p99", "ms", "commit_p99")
        for label, key, peer, percent in [
            ("bulk write, fsync", "grpc_fsync", "bulk_fsync", 80),
            ("bulk write, no fsync", "grpc_no_fsync", "bulk_no_fsync", 80),
            ("reading a backlog", "grpc_read", "read", 90),
        ]:
            bound = percent / 100 * self.ours[peer]
            yield self.row(f"Own client over gRPC: {label}", "MB/s", key, f"{percent}% of ours above", bound)

    def queues(self) -> Iterator[Row]:
        yield self.of_kafka(
            f"A queue: {WORKERS} workers on one partition", "records/s", "queue_rate", "Twice", 2
        )
        for rank in ("p50", "p99"):
            yield self.of_kafka(
                f"A queue: send to an idle worker, {rank}", "ms", f"queue_{rank}", "Half", 1 / 2
            )

    def failures(self) -> Iterator[Row]:
        yield self.of_kafka("Pause after kill -9 of a leader", "s", "leader_killed", "A twentieth", 1 / 20)
        yield self.of_kafka("Pause after a leader freezes", "s", "leader_frozen", "Half", 1 / 2)
        yield self.of_kafka(
            "Controller killed, to a new topic's write", "s", "controller_killed", "A third", 1 / 3
        )
        yield self.of_kafka("Cold start to the first write", "s", "start", "A twentieth", 1 / 20)

    def sizes(self) -> Iterator[Row]:
        yield self.row("Idle memory of six nodes", "MB", "idle_memory", bound=90)
        yield self.row("Idle CPU of the busiest node", CORE, "idle_cpu", bound=1)
        many = f"{self.plan.many_partitions:,} partitions"
        yield self.of_kafka(f"{many} created and written", "s", "many_time", "A twentieth", 1 / 20)
        yield self.of_kafka(f"{many} created and written: memory", "MB", "many_memory", "A tenth", 1 / 10)
        yield self.row(f"{many}: idle CPU of the busiest node", CORE, "many_idle_cpu", bound=1)
        crowd = f"{self.plan.producers:,} producers on {PARTITIONS} partitions"
        yield self.row(f"{crowd}: a broker's peak memory", "MB", "producers_peak", bound=250)
        yield self.row(f"{crowd}: longest pause", "ms", "producers_pause", bound=50)
        before, peak = self.ours["producers_before"], self.ours["producers_peak"]
        label, bound = f"{crowd}: memory after deletion", before + (peak - before) / 4
        yield self.row(label, "MB", "producers_after", "A quarter of the growth stays", bound)
        yield self.row(f"Compaction of {FACTOR} times the keys: CPU", "times", "compaction_ratio", bound=10)

    def against_nats(self) -> Iterator[Row]:
        for mode, how in MODES.items():
            for label, unit, key in [
                (f"bulk write, {how}", "MB/s", f"bulk_{mode}"),
                (f"single record, {how}: p50", "ms", f"single_{mode}_p50"),
                (f"single record, {how}: p99", "ms", f"single_{mode}_p99"),
            ]:
                if key in self.nats:
                    yield Row(
                        f"Against NATS: {label}",
                        unit,
                        self.ours[key],
                        math.nan,
                        "Ahead of NATS",
                        self.nats[key],
                    )

    def many_cores(self) -> Iterator[Row]:
        for load in ("bulk", "wide", "production"):
            stages = [key for key in self.ours if key.startswith(f"stage_{load}/")]
            busiest = max(stages, key=self.ours.__getitem__, default="")
            name = f" ({busiest.partition('/')[2]})" if busiest else ""
            yield self.row(f"16 shards, {load}: busiest stage{name}", "% of its broker", busiest, bound=10)
        label = f"16 shards, {self.plan.locked_partitions:,} partitions: longest hold of a lock"
        yield self.row(label, "ms", "hold", bound=2)

    def checks(self) -> Iterator[Row]:
        """Figures with no target, which show whether the client or the page cache decided a row."""
        for key, label in BACKLOGS.items():
            yield self.row(f"{label}: came from the disk", "%", f"{key}_disk")
        for key, label in [("bulk_fsync", "bulk write, fsync"), ("read", "reading a backlog")]:
            yield self.row(f"{label.capitalize()}: the client's CPU", "s/GB", f"{key}_client_cpu")
            yield self.row(f"With TLS: {label}: the client's CPU", "s/GB", f"tls_{key}_client_cpu")
            yield self.row(f"With TLS: {label}: the servers' CPU", "s/GB", f"tls_{key}_cpu")
        for key, label in PRODUCTION.items():
            yield self.row(f"{label}: the client's CPU", CORE, f"{key}_client_cpu")
            yield self.row(f"{label}: the client's GC pauses", "ms", f"{key}_client_gc")
            yield self.row(f"{label}: the servers' JIT, not counted", CORE, f"{key}_jit")
            if key.endswith("catch_up"):
                yield self.row(f"{label}: that group read", "MB/s", f"{key}_late")
                yield self.row(f"{label}: the disk read", "MB/s", f"{key}_disk")
        for which in ("slowest", "fastest"):
            yield self.row(f"A queue: the {which} round", "records/s", f"queue_{which}")
        yield self.row("A broker's memory before the producers", "MB", "producers_before")
        yield self.row(f"Compaction of {self.plan.keys:,} keys: CPU", "s", "compaction_few")
        yield self.row(f"Compaction of {FACTOR * self.plan.keys:,} keys: CPU", "s", "compaction_many")
        yield self.row("Longest hold of a lock before the crash", "ms", "hold_before_crash")


def describe_limits(limits: Figures) -> str:
    direct = (
        "This file system refuses O_DIRECT."
        if math.isnan(limits["disk_direct"])
        else f"With O_DIRECT they reach {number(limits['disk_direct'] / 3)} MB/s,"
        f" for {number(3 * limits['disk_direct_cpu'])} CPU s/GB."
    )
    return (
        f"The disk writes {number(limits['disk'])} MB/s, which is {number(limits['disk'] / 3)} MB/s in three"
        f" copies, for {number(3 * limits['disk_cpu'])} CPU s/GB. Writers that keep nothing in the page cache"
        f" reach {number(limits['disk_uncached'] / 3)} MB/s in three copies. {direct}"
        f" One small sync takes {number(limits['sync_one'])} ms, and three at once"
        f" {number(limits['sync_three'])} ms. The loopback carries {number(limits['loopback'])} MB/s."
    )
