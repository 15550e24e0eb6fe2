"""What a fault has to work with."""

from dataclasses import dataclass, field
from random import Random

from cluster import Cluster
from commands import wait_for
from node import Node
from workload import Workload


@dataclass
class Scene:
    cluster: Cluster
    workload: Workload
    random: Random
    # No fault ends these processes, so that a leak in them can add up.
    witnesses: list[Node] = field(default_factory=list)

    def mortal(self, nodes: list[Node]) -> Node:
        return self.random.choice([node for node in nodes if node not in self.witnesses])

    def leader(self) -> Node:
        def find() -> list[Node]:
            ids = [partition["leader"] for partition in self.cluster.partitions("kept")]
            return [node for node in self.cluster.brokers if node.id in ids]

        return self.random.choice(wait_for("a leader", find))

    def others(self, node: Node) -> list[Node]:
        return [other for other in self.cluster.nodes if other.role == node.role and other is not node]
