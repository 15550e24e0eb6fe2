"""Hosts in network namespaces, on a bridge with a DNS server and no route to anywhere else.

Even the bridge is in a namespace of its own, so the machine's network is never touched.
"""

import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from commands import run, succeeds, wait_until
from raftline_testing.processes import Process

SUBNET = "10.77.0"


@dataclass
class Host:
    namespace: str
    address: str
    cable: str

    def command(self, *command: object) -> list[str]:
        """`ip netns exec` also makes a mount namespace, so the command's mounts end with it."""
        return ["ip", "netns", "exec", self.namespace, *map(str, command)]

    def curl(self, *arguments: object) -> list[str]:
        return self.command("curl", "--fail", "--silent", "--noproxy", "*", "--max-time", 10, *arguments)


class Network:
    def __init__(self, work: Path) -> None:
        self.work = work
        self.namespaces: list[str] = []
        self.processes: list[Process] = []
        self.hosts_made = 0
        self.resolv_conf = work / "resolv.conf"
        self.resolv_conf.write_text(f"nameserver {SUBNET}.1\n")

    def open(self) -> None:
        self.hub = self._namespace(f"{SUBNET}.1")
        # Left to itself, a bridge changes its hardware address as cables come and go.
        self._ip(self.hub, "link add hub address 02:00:00:00:00:01 type bridge")
        self._ip(self.hub, f"addr add {self.hub.address}/24 dev hub", "link set hub up")
        (self.work / "hosts").touch()
        running = ["--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--log-facility=-"]
        names = ["--no-resolv", "--no-hosts", "--local=/#/", f"--addn-hosts={self.work}/hosts"]
        self.dns = self.start("dns", self.hub.command("dnsmasq", "--user=root", *running, *names))
        wait_until("DNS has started", self._loads)

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        for namespace in self.namespaces:
            succeeds("ip", "netns", "delete", namespace)

    def add_host(self, address: str | None = None) -> Host:
        host = self._namespace(address or f"{SUBNET}.{self.hosts_made + 10}")
        cable = f"link add {host.cable} type veth peer name eth0 netns {host.namespace}"
        self._ip(self.hub, cable, f"link set {host.cable} master hub up")
        # The hardware address goes with the IP address, so that no neighbour's cache is left stale.
        hardware = f"02:00:00:00:00:{int(host.address.split('.')[-1]):02x}"
        self._ip(host, f"addr add {host.address}/24 dev eth0", f"link set eth0 address {hardware} up")
        return host

    def unplug(self, host: Host) -> None:
        self._ip(self.hub, f"link delete {host.cable}")

    def publish(self, names: dict[str, str]) -> None:
        """Makes `names`, a map to addresses, all that DNS knows."""
        loads = self._loads()
        (self.work / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
        self.dns.signal(signal.SIGHUP)
        wait_until("DNS has the new names", lambda: self._loads() > loads)

    def start(self, name: str, command: list[str], **options: Any) -> Process:
        self.processes.append(Process(self.work / name, command, merged=True, **options))
        return self.processes[-1]

    def log(self, name: str) -> str:
        return (self.work / f"{name}.log").read_text()

    def _loads(self) -> int:
        assert not self.dns.has_exited(), self.log("dns")
        return self.log("dns").count(f"read {self.work}/hosts")

    def _namespace(self, address: str) -> Host:
        self.hosts_made += 1
        host = Host(f"raftline-test-{os.getpid()}-{self.hosts_made}", address, f"cable{self.hosts_made}")
        run("ip", "netns", "add", host.namespace)
        self.namespaces.append(host.namespace)
        self._ip(host, "link set lo up")
        return host

    def _ip(self, host: Host, *commands: str) -> None:
        run("ip", "-netns", host.namespace, "-batch", "-", stdin="\n".join(commands) + "\n")
