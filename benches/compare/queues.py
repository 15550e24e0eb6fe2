"""A share group on one partition, in Java's client. `Queue.java` runs it, and this times it."""

import json
from pathlib import Path

from clusters import Cluster, Java, Kafka, Node, output
from plan import Figures, Plan
from topics import Topic

WORKERS = 20
JVM_FLAGS = "-XX:+UseSerialGC -Xms1G -Xmx1G -Xmn700M -XX:+AlwaysPreTouch"


class QueueKafka(Kafka):
    """A new member gets its partitions with a heartbeat, which by default is 5 s away."""

    def settings(self, node: Node) -> dict[str, object]:
        beats = {"group.share.min.heartbeat.interval.ms": 1000, "group.share.heartbeat.interval.ms": 1000}
        return super().settings(node) | beats


def measure(cluster: Cluster, java: Java, plan: Plan) -> Figures:
    """With default durability: raftline syncs records and acknowledgements, and Kafka neither."""

    def run(load: str, *arguments: object) -> Figures:
        with Topic(cluster, 1) as topic:
            words = [str(word) for word in (cluster.java_settings_file(), topic.name, load, *arguments)]
            command = java.bare_command(JVM_FLAGS, str(Path(__file__).with_name("Queue.java")), words)
            return {f"queue_{key}": value for key, value in json.loads(output(command)).items()}

    figures = run("drain", WORKERS, plan.queue_records, plan.queue_warm_up_s)
    cluster.settle(plan.settle_s)
    return figures | run("idle", plan.seconds * 2, plan.queue_warm_up_s / 2)
