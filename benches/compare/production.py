"""A workload that looks like production, in Java's client. `Production.java` runs it, and this times it."""

import json
import math
import os
import time
from pathlib import Path
from typing import Self

import loads
import machine
from clusters import Cluster, Java, wait_for
from machine import MB
from plan import Figures, Plan
from raftline_testing.processes import Process
from topics import Topic
from wire import PATIENCE_S

# A fixed rate, since otherwise the faster system would be given more work.
CATCH_UP_BYTES_PER_S = 20 * MB
BACKLOG_BATCH_RECORDS = 32
# Few collections, with no concurrent work and no page faults. Each copies only the records in flight.
JVM_FLAGS = "-XX:+UseSerialGC -Xms3G -Xmx3G -Xmn2500M -XX:+AlwaysPreTouch"


class Workload:
    """Entering returns once every group has its partitions, and the producers have begun."""

    def __init__(self, java: Java, topic: Topic, plan: Plan) -> None:
        self.cluster, self.answers = topic.cluster, 0
        lifetime_s = math.ceil(plan.production_warm_up_s + 2 * plan.production_s + PATIENCE_S)
        arguments = [self.cluster.java_settings_file(), topic.name, plan.production_rate, lifetime_s]
        program = str(Path(__file__).with_name("Production.java"))
        self.command = java.bare_command(JVM_FLAGS, program, [str(word) for word in arguments])

    def __enter__(self) -> Self:
        self.process = Process(self.cluster.folder / "production", self.command)
        try:
            self.answer()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def answer(self) -> Figures:
        lines = wait_for("the Java client", lambda: self.process.lines()[self.answers :], pause=0.02)
        self.answers += 1
        return dict(json.loads(lines[0]))

    def ask(self, command: str) -> Figures:
        self.process.write([command])
        return self.answer()

    def yield_compilers(self) -> None:
        """From now on the client's JIT compiler takes only the CPU time that nothing else wants."""
        for thread in machine.compiler_threads(self.process.pid):
            os.setpriority(os.PRIO_PROCESS, thread, 19)

    def window(self, name: str, seconds: float) -> Figures:
        """The latencies of the records that are due in the next seconds, and the CPU time in those."""

        def counters() -> Figures:
            return {
                "cpu": 100 * self.cluster.cpu_seconds(),
                "jit": 100 * self.cluster.compiler_seconds(),
                "client_cpu": 100 * machine.cpu_seconds([self.process.pid]),
                "disk": machine.disk_bytes_read(self.cluster.pids()) / MB,
            }

        self.ask("open")
        started, before = time.monotonic(), counters()
        time.sleep(seconds)
        after, elapsed = counters(), time.monotonic() - started
        figures = {key: (after[key] - before[key]) / elapsed for key in after} | self.ask("close")
        return {f"{name}_{key}": value for key, value in figures.items()}

    def finish(self) -> None:
        """Fails unless every group has had every record once."""
        self.ask("finish")


def measure(cluster: Cluster, java: Java, plan: Plan) -> Figures:
    """With each system's default durability: raftline syncs, and Kafka does not."""
    lead_s = min(plan.production_warm_up_s / 2, plan.production_s / 2)
    with Topic(cluster, plan.wide_partitions) as topic:
        # With a margin, so that the late group is still behind when its window closes.
        backlog = int(CATCH_UP_BYTES_PER_S * (lead_s + plan.production_s * 1.5 + 5))
        loads.write(topic, BACKLOG_BATCH_RECORDS, PATIENCE_S, backlog)
        cluster.settle(plan.settle_s)
        with Workload(java, topic, plan) as workload:
            time.sleep(plan.production_warm_up_s - lead_s)
            cluster.evict_logs()
            workload.ask(f"catch-up {CATCH_UP_BYTES_PER_S}")
            time.sleep(lead_s)
            workload.yield_compilers()
            figures = workload.window("catch_up", plan.production_s)
            workload.ask("stop-catching-up")
            figures |= workload.window("production", plan.production_s)
            workload.finish()
    return figures
