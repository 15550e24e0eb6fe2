"""A raftline node's /metrics page."""

import re
import urllib.request

from clusters import Node, Raftline, wait_for
from topics import Topic
from wire import PATIENCE_S


def samples(node: Node, name: str, label: str = "") -> dict[str, float]:
    """The samples of `raftline_NAME`, by the value of a label."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{node.contact}/metrics", timeout=PATIENCE_S) as page:
        rows = re.findall(rf"^raftline_{name}(\{{.*\}})? (\S+)", page.read().decode(), re.MULTILINE)
    return {
        dict(re.findall(r'(\w+)="([^"]*)"', labels)).get(label, ""): float(value) for labels, value in rows
    }


def value(node: Node, name: str) -> float:
    return samples(node, name)[""]


def pass_a_checkpoint(cluster: Raftline) -> None:
    """Returns once every broker has ended another checkpoint. A deletion starts one within about a second."""

    def checkpoints(broker: Node) -> float:
        return samples(broker, "sync_duration_seconds_count", "target").get("checkpoint", 0)

    with Topic(cluster, 1):
        before = [(broker, checkpoints(broker)) for broker in cluster.brokers]
    wait_for("a checkpoint", lambda: all(checkpoints(broker) > count for broker, count in before), pause=0.25)
