"""The secured variants of the manifests, with their keys and passwords put in place as a user would."""

import base64
import os
import re
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

import manifests
from cluster import Cluster
from commands import DEPLOY, run
from image import Image
from network import Network
from raftline_testing.secured import certify_node


def make_certificate(image: Image, folder: Path, name: str, *hosts: str, days: int = 730) -> None:
    certify_node(image.files / "usr/local/bin/raftline", folder, name, hosts, f"--days={days}", "--renew")


class SecuredCompose(Cluster):
    def __init__(self, network: Network, image: Image) -> None:
        self.image, self.folder = image, network.work / "deploy"
        self.secrets = self.folder / "secrets"
        shutil.copytree(DEPLOY, self.folder, ignore=shutil.ignore_patterns("secrets"))
        self.make_secrets()
        super().__init__(network, image, manifests.compose(self.folder, secure=True), "broker-101:9092")
        self.log_in("admin", (self.secrets / "admin-password").read_text(), self.secrets / "ca.pem")

    def make_secrets(self) -> None:
        """Under a strict umask, which must not keep the containers' user from its files."""
        path = f"{self.image.files}/usr/local/bin:{os.environ['PATH']}"
        run(self.folder / "make-secrets", env={"PATH": path}, umask=0o077)


class SecuredChart(Cluster):
    def __init__(self, network: Network, image: Image, objects: list[dict[str, Any]]) -> None:
        self.service = "events-raftline-bootstrap.shop.svc.cluster.local"
        super().__init__(network, image, manifests.pods(objects), f"{self.service}:9092")

    def publish(self) -> None:
        names = {name: host.address for name, host in self.hosts.items()}
        self.network.publish(names | {self.service: names[self.brokers[0].name]})

    def write_secret(self, name: str, data: dict[str, str]) -> None:
        """As the kubelet does: each file is a link through `..data`, which is switched in one step."""
        for node in self.nodes:
            for inside, volume in node.secrets.items():
                if volume["secretName"] != name:
                    continue
                mount = self.config_of(node) / Path(inside).relative_to("/etc/raftline")
                mount.mkdir(parents=True, exist_ok=True)
                version = Path(tempfile.mkdtemp(prefix="..", dir=mount))
                version.chmod(0o755)
                for item in volume["items"]:
                    (version / item["path"]).write_text(data[item["key"]])
                    (version / item["path"]).chmod(volume["defaultMode"])
                    os.chown(version / item["path"], 0, volume["fsGroup"])
                    if not (mount / item["path"]).is_symlink():
                        (mount / item["path"]).symlink_to(f"..data/{item['path']}")
                (mount / "..next").symlink_to(version.name)
                (mount / "..next").replace(mount / "..data")


class DefaultChart(SecuredChart):
    """With the Secrets that the chart makes."""

    def __init__(self, network: Network, image: Image, *settings: str) -> None:
        objects = manifests.chart_objects(*settings)
        super().__init__(network, image, objects)
        self.made: dict[str, dict[str, str]] = {}
        for secret in (each for each in objects if each["kind"] == "Secret"):
            data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            self.write_secret(secret["metadata"]["name"], data)
            self.made[secret["metadata"]["name"].split("-")[2]] = data
        self.trust("node")

    def trust(self, secret: str) -> None:
        (self.network.work / "ca.pem").write_text(self.made[secret]["ca.crt"])
        self.log_in("admin", self.made["admin"]["password"], self.network.work / "ca.pem")


class ChartWithOwnSecrets(SecuredChart):
    def __init__(self, network: Network, image: Image) -> None:
        super().__init__(network, image, manifests.chart_objects(manifests.SECURITY))
        # The certificate gets only the names that the chart's notes ask for.
        notes = manifests.chart_notes(network.work, manifests.SECURITY)
        assert f"connect to {self.service}:9092" in notes
        self.names = re.findall(r"^  (\S+\.cluster\.local)$", notes, re.MULTILINE)
        self.certs = network.work / "certs"
        password = secrets.token_hex(16)
        self.write_secret("events-admin", {"password": password})
        self.issue_certificate(days=90)
        self.log_in("admin", password, self.certs / "ca.pem")

    def issue_certificate(self, days: int) -> None:
        make_certificate(self.image, self.certs, "node", *self.names, days=days)
        files = {"tls.crt": "node.pem", "tls.key": "node.key", "ca.crt": "ca.pem"}
        self.write_secret("events-tls", {key: (self.certs / name).read_text() for key, name in files.items()})


def secure_machines(cluster: Cluster) -> None:
    """Does on each machine of a systemd cluster what the manual and the config files say."""
    certs, password = cluster.network.work / "certs", secrets.token_hex(16)
    group = int(cluster.image.config["User"].split(":")[1])
    for node in cluster.nodes:
        make_certificate(cluster.image, certs, node.name, node.name)
        sources = {"ca.pem": "ca.pem", "node.pem": f"{node.name}.pem", "node.key": f"{node.name}.key"}
        files = {name: (certs / source).read_text() for name, source in sources.items()}
        if node.role == "controller":
            files["admin-password"] = password
        for name, text in node.config_files.items():
            files[name] = re.sub(
                r"^# ((?:tls|admin)-[\w-]+ = )", r"\1", text.replace("auth = false", ""), flags=re.MULTILINE
            )
        for name, text in files.items():
            path = cluster.config_of(node) / name
            path.write_text(text)
            path.chmod(0o640)
            os.chown(path, 0, group)
    cluster.log_in("admin", password, certs / "ca.pem")
