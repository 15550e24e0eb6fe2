"""Runs nodes from the image: each on its own host, as the image's user, with a read-only root."""

import os
import shlex
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from commands import PATIENCE, run, succeeds, wait_until
from image import Image
from manifests import Node
from network import Host, Network
from raftline_testing.cli import ROOT
from raftline_testing.processes import Process


class Cluster:
    def __init__(self, network: Network, image: Image, nodes: list[Node], bootstrap: str) -> None:
        self.network, self.image, self.nodes, self.bootstrap = network, image, nodes, bootstrap
        self.brokers = [node for node in nodes if node.role == "broker"]
        self.controllers = [node for node in nodes if node.role == "controller"]
        self.hosts: dict[str, Host] = {}
        self.processes: dict[str, Process] = {}
        self.client_host = network.add_host()
        # The variables that clients log in with, and the files that they name.
        self.login: dict[str, str] = {}
        self.client_files = network.work / "client.config"
        self.client_files.mkdir()

    def log_in(self, user: str, password: str, authority: Path) -> None:
        shutil.copy(authority, self.client_files / "ca.pem")
        self.login = {
            "RAFTLINE_USER": user,
            "RAFTLINE_PASSWORD": password,
            "RAFTLINE_TLS_CA": "/etc/raftline/ca.pem",
        }

    def contained(
        self,
        host: Host,
        command: list[str],
        variables: dict[str, str] | None = None,
        mounts: dict[str, Path] | None = None,
    ) -> list[str]:
        root, config = self.image.files, self.image.config
        steps = [["mount", "--bind", "-o", "ro", root, root], ["mount", "-t", "proc", "proc", root / "proc"]]
        for inside, outside in ({"/etc/resolv.conf": self.network.resolv_conf} | (mounts or {})).items():
            steps.append(["mount", "--bind", outside, f"{root}{inside}"])
        environment = config["Env"] + [f"{name}={value}" for name, value in (variables or {}).items()]
        enter = ["/usr/sbin/chroot", f"--userspec={config['User']}", root]
        steps.append(["exec", "env", "-i", *environment, *enter, *command])
        return host.command("sh", "-c", " && ".join(shlex.join(map(str, step)) for step in steps))

    def start(self, node: Node, address: str | None = None) -> None:
        """Starts it on a new host, with the volume that it had. DNS learns of that only on `publish`."""
        volume, config = self.network.work / node.name, self.config_of(node)
        if not volume.exists():
            # As in Docker, a new volume takes its owner from the image.
            inside = os.stat(f"{self.image.files}{node.volume}")
            volume.mkdir()
            os.chown(volume, inside.st_uid, inside.st_gid)
            config.mkdir(exist_ok=True)
            for name, text in node.config_files.items():
                (config / name).parent.mkdir(exist_ok=True)
                (config / name).write_text(text)
        self.hosts[node.name] = self.network.add_host(address)
        command = self.image.config["Entrypoint"] + node.arguments
        self.processes[node.name] = self.network.start(node.name, self.inside(node, *command))

    def config_of(self, node: Node) -> Path:
        """Its /etc/raftline, unless the manifest mounts another."""
        return self.network.work / f"{node.name}.config"

    def inside(self, node: Node, *command: str) -> list[str]:
        """As `docker exec` or `kubectl exec` would run it."""
        mounts = {node.volume: self.network.work / node.name, "/etc/raftline": self.config_of(node)}
        return self.contained(self.hosts[node.name], list(command), node.variables, mounts | node.mounts)

    def publish(self) -> None:
        self.network.publish({name: host.address for name, host in self.hosts.items()})

    def start_all(self) -> None:
        for node in self.nodes:
            self.start(node)
        self.publish()
        self.wait_until_healthy(*self.nodes)

    def stop(self, node: Node) -> None:
        self.processes.pop(node.name).stop(PATIENCE)
        self.network.unplug(self.hosts.pop(node.name))

    def cut_power(self, node: Node) -> None:
        """Its peers are not even told that its connections have closed."""
        self.network.unplug(self.hosts.pop(node.name))
        self.processes.pop(node.name).kill()

    def is_healthy(self, node: Node) -> bool:
        """By the manifest's own check."""
        assert not self.processes[node.name].has_exited(), self.network.log(node.name)
        if node.health_command:
            return succeeds(*self.inside(node, *node.health_command))
        return succeeds(*self.network.hub.curl(f"http://{self.hosts[node.name].address}:{node.health_url}"))

    def wait_until_healthy(self, *nodes: Node) -> None:
        for node in nodes:
            wait_until(f"{node.name} is healthy", partial(self.is_healthy, node))

    def client_command(self, *arguments: str, bootstrap: str | None = None) -> list[str]:
        variables = {"RAFTLINE_BOOTSTRAP": bootstrap or self.bootstrap} | self.login
        mounts = {"/etc/raftline": self.client_files}
        return self.contained(self.client_host, ["raftline", *arguments], variables, mounts)

    def client(self, *arguments: str, **options: Any) -> str:
        return run(*self.client_command(*arguments), **options)

    def publish_ports(self) -> Callable[..., str]:
        """Returns a client on Docker's host, which knows no container's name and has only those ports."""
        host = self.network.add_host()
        for node in self.brokers:
            for port in node.published:
                listen = f"TCP-LISTEN:{port['published']},bind={port['host_ip']},fork"
                target = f"TCP:{self.hosts[node.name].address}:{port['target']}"
                self.network.start("proxy", host.command("socat", listen, target))
                livez = host.curl(f"http://{port['host_ip']}:{port['published']}/livez")
                wait_until("the port is published", partial(succeeds, *livez))
        (no_dns := self.network.work / "no-dns").touch()
        mounts = {"/etc/resolv.conf": no_dns, "/etc/raftline": self.client_files}

        def client(*arguments: str, **options: Any) -> str:
            return run(*self.contained(host, ["raftline", *arguments], self.login, mounts), **options)

        return client


def main_job(client: Callable[..., str], topic: str) -> None:
    """Sends a text through a topic with three replicas. `client` runs a raftline command."""
    text = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"))) * 20
    client("topic", "create", topic, "--replicas", "3")
    client("produce", topic, stdin=text)
    identical = client("consume", topic, "--from-beginning", "--until-end") == text
    assert identical
