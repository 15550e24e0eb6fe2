"""A cluster in three racks, on a network whose links can be cut. It needs root.

Each node has a network namespace. So have the clients, and theirs holds the bridge, which leads nowhere else.
A namespace has no name, and lasts as long as a process that waits for the end of its stdin. So nothing
outlives the tests.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from raftline_testing.cli import RAFTLINE, Cli
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Process, Spawn, output
from raftline_testing.waiting import until

SUBNET = "10.79.0"
# A host's number is its node's id, or this.
CLIENTS_HOST = 254
# A controller, and then the brokers.
RACKS = {"a": (1, 101, 102), "b": (2, 103, 104), "c": (3, 105, 106)}
NODES = [node for nodes in RACKS.values() for node in nodes]


def rack_bytes_fetched(metrics: str, rack: str) -> int:
    """From a broker's page of metrics. `rack` is the consumers', and is `same` or `other`."""
    series = f'raftline_rack_bytes_total{{flow="fetch",rack="{rack}"}}'
    (value,) = re.findall(rf"^{re.escape(series)} (\d+)$", metrics, re.MULTILINE)
    return int(value)


class Network:
    def __init__(self, spawn: Spawn) -> None:
        hosts = (CLIENTS_HOST, *NODES)
        self._holders: dict[int, Process] = {host: spawn("unshare", "--net", "cat") for host in hosts}
        for holder in self._holders.values():
            holder.write(["the namespace exists"])
            until(holder.lines)
        self._ip(CLIENTS_HOST, "link add eth0 address 02:00:00:00:00:01 type bridge")
        for node in NODES:
            cable = f"link add cable{node} type veth peer name eth0 netns {self._holders[node].pid}"
            self._ip(CLIENTS_HOST, cable, f"link set cable{node} master eth0 up")
        for host in hosts:
            self._ip(host, f"addr add {SUBNET}.{host}/24 dev eth0", "link set eth0 up", "link set lo up")

    def on(self, host: int) -> list[str]:
        """The words before a command that runs there."""
        return ["nsenter", f"--net=/proc/{self._holders[host].pid}/ns/net"]

    @contextmanager
    def cut(self, nodes: Iterable[int], others: Iterable[int]) -> Iterator[None]:
        """Drops every packet between the two sides, and tells neither."""
        nodes = set(nodes)
        addresses = ", ".join(f"{SUBNET}.{host}" for host in set(others) - nodes)
        rules = f"""table ip cut {{
            chain input {{ type filter hook input priority 0; ip saddr {{ {addresses} }} drop; }}
            chain output {{ type filter hook output priority 0; ip daddr {{ {addresses} }} drop; }}
        }}
        """
        for node in nodes:
            output(*self.on(node), "nft", "-f", "-", stdin=rules)
        try:
            yield
        finally:
            for node in nodes:
                output(*self.on(node), "nft", "delete table ip cut")

    def _ip(self, host: int, *commands: str) -> None:
        output(*self.on(host), "ip", "-batch", "-", stdin="\n".join(commands) + "\n")


@dataclass(frozen=True, kw_only=True)
class NetworkCli(Cli):
    network: Network

    def command(self, *arguments: str) -> list[str]:
        return [*self.network.on(CLIENTS_HOST), *super().command(*arguments)]


class ZonedCluster(Cluster):
    # Both are above the 5 s after which a follower gives up on a silent leader, and sends its readers away.
    controller_flags = ("--session-timeout", "6s")
    broker_flags = ("--replica-lag", "6s")

    def __init__(self, folder: Path, network: Network) -> None:
        self.network = network
        brokers = tuple(broker for nodes in RACKS.values() for broker in nodes[1:])
        super().__init__(folder, tuple(nodes[0] for nodes in RACKS.values()), brokers)

    def choose_addresses(self, nodes: tuple[int, ...]) -> dict[int, str]:
        return {node: f"{SUBNET}.{node}:9092" for node in nodes}

    def program(self, node: int) -> list[str]:
        return [*self.network.on(node), RAFTLINE]

    def node_flags(self, node: int) -> list[str]:
        racks = [f"--rack={rack}" for rack, nodes in RACKS.items() if node in nodes[1:]]
        return [*super().node_flags(node), "--auth=false", *racks]

    def cli(self, *nodes: int) -> Cli:
        return NetworkCli(RAFTLINE, self.addresses_of(nodes or self.brokers), network=self.network)

    def fetched(self, brokers: Iterable[int], rack: str) -> int:
        """The bytes that these brokers have sent to consumers in the `same` rack, or in an `other`."""
        curl = [*self.network.on(CLIENTS_HOST), "curl", "--fail", "--silent", "--noproxy", "*"]
        pages = (output(*curl, f"http://{self.addresses[broker]}/metrics") for broker in brokers)
        return sum(rack_bytes_fetched(page, rack) for page in pages)
