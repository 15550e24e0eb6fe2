"""A network namespace for each node, on a bridge that leads nowhere else.

The run has network and mount namespaces of its own, in which the bridge and the clients live.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from commands import run

SUBNET = "10.78.0"


def create_bridge() -> None:
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    commands = ["link set lo up", "link add hub type bridge", f"addr add {SUBNET}.254/24 dev hub"]
    run("ip", "-batch", "-", stdin="\n".join([*commands, "link set hub up\n"]))


@dataclass
class Host:
    number: int
    is_cut: bool = False

    @property
    def address(self) -> str:
        return f"{SUBNET}.{self.number}"

    def create(self) -> None:
        name = f"host{self.number}"
        run("ip", "netns", "add", name)
        run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
        run("ip", "link", "set", name, "master", "hub", "up")
        inside = f"link set lo up\naddr add {self.address}/24 dev eth0\nlink set eth0 up\n"
        run(*self.command("ip", "-batch", "-"), stdin=inside)

    def command(self, *command: object) -> list[str]:
        return ["nsenter", f"--net=/run/netns/host{self.number}", *map(str, command)]

    def ignore(self, senders: Iterable["Host"]) -> None:
        """Drops what comes from these hosts, and tells nobody."""
        addresses = ", ".join(sender.address for sender in senders)
        chain = f"type filter hook input priority 0; ip saddr {{ {addresses} }} drop;"
        run(*self.command("nft", "-f", "-"), stdin=f"table ip cut {{ chain input {{ {chain} }}; }}\n")
        self.is_cut = True

    def reconnect(self) -> None:
        if self.is_cut:
            run(*self.command("nft", "flush", "ruleset"))
            self.is_cut = False
