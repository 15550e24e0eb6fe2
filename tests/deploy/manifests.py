"""Reads from each kind of manifest the nodes that it would start."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from commands import DEPLOY, run

CHART = DEPLOY / "helm/raftline"
SECURITY = 'security={"tlsSecret": "events-tls", "adminSecret": "events-admin"}'
EXTERNAL = 'external={"type": "LoadBalancer", "domain": "events.example.com"}'
OPEN = "security.enabled=false"
PLAINTEXT = "security.allowPlaintext=true"
OIDC = 'security.oidc={"issuer": "https://login.example.com", "audience": "a,b", "consoleId": "console"}'
TRUST = ['security.userCaSecret="company"', 'security.crlSecret="revoked"']


@dataclass
class Node:
    name: str  # In DNS.
    role: str
    id: int
    arguments: list[str]
    volume: str
    variables: dict[str, str] = field(default_factory=dict)
    # A command to run in the container, or a port and a path to get.
    health_command: list[str] | None = None
    health_url: str | None = None
    # Compose's `ports`, in their long form.
    published: list[dict[str, Any]] = field(default_factory=list)
    # What /etc/raftline holds.
    config_files: dict[str, str] = field(default_factory=dict)
    # By where they are mounted: files and folders of the host, and the volumes of Kubernetes Secrets.
    mounts: dict[str, Path] = field(default_factory=dict)
    secrets: dict[str, dict[str, Any]] = field(default_factory=dict)


def compose(folder: Path = DEPLOY, secure: bool = False) -> list[Node]:
    files = ["compose.yaml", "compose.secure.yaml"] if secure else ["compose.yaml"]
    options = [f"--file={folder / name}" for name in files]
    config = json.loads(run("docker-compose", *options, "config", "--format=json"))

    def mounts(service: dict[str, Any]) -> dict[str, Path]:
        binds = {each["target"]: each["source"] for each in service["volumes"] if each["type"] == "bind"}
        for each in service.get("secrets", []):
            binds[f"/run/secrets/{each['source']}"] = config["secrets"][each["source"]]["file"]
        return {inside: Path(outside) for inside, outside in binds.items()}

    return [
        Node(
            name=name,
            role=service["command"][0],
            id=int(service["environment"]["RAFTLINE_ID"]),
            arguments=service["command"],
            volume=next(each["target"] for each in service["volumes"] if each["type"] == "volume"),
            variables=service["environment"],
            health_command=service["healthcheck"]["test"][1:],
            published=service.get("ports", []),
            mounts=mounts(service),
        )
        for name, service in config["services"].items()
    ]


def helm_template(*settings: str, chart: Path = CHART) -> list[str]:
    options = ["--namespace=shop", "--kube-version=1.28.0"]
    return ["helm", "template", "events", str(chart), *options, *(f"--set-json={each}" for each in settings)]


def chart_objects(*settings: str) -> list[dict[str, Any]]:
    return [each for each in yaml.safe_load_all(run(*helm_template(*settings))) if each]


def chart_notes(work: Path, *settings: str) -> str:
    """`helm template` leaves the notes out, so a copy of the chart gets a template that holds them."""
    copy = shutil.copytree(CHART, work / "chart")
    (copy / "templates/notes.yaml").write_text(
        'notes: {{ include "raftline/templates/NOTES.txt" . | toJson }}'
    )
    rendered = run(*helm_template(*settings, chart=copy), "--show-only=templates/notes.yaml")
    return yaml.safe_load(rendered)["notes"]


def chart(*settings: str) -> list[Node]:
    return pods(chart_objects(*settings))


def pods(objects: list[dict[str, Any]]) -> list[Node]:
    services = {each["metadata"]["name"]: each["spec"] for each in objects if each["kind"] == "Service"}
    config_maps = {each["metadata"]["name"]: each["data"] for each in objects if each["kind"] == "ConfigMap"}
    nodes = []
    for stateful_set in (each for each in objects if each["kind"] == "StatefulSet"):
        spec = stateful_set["spec"]
        # These are what make every pod start at once, and give it a name in DNS before it is ready.
        service = services[spec["serviceName"]]
        assert spec["podManagementPolicy"] == "Parallel"
        assert service["clusterIP"] == "None" and service["publishNotReadyAddresses"]
        assert service["selector"].items() <= spec["template"]["metadata"]["labels"].items()
        nodes += [_pod(stateful_set, ordinal, config_maps) for ordinal in range(spec["replicas"])]
    return nodes


def _pod(stateful_set: dict[str, Any], ordinal: int, config_maps: dict[str, dict[str, str]]) -> Node:
    spec = stateful_set["spec"]
    pod = spec["template"]["spec"]
    [container] = pod["containers"]
    data, *others = container["volumeMounts"]
    assert not any("subPath" in mount for mount in others), "a renewal would not reach the pod"
    group = {"fsGroup": pod["securityContext"]["fsGroup"]}
    volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in others}
    files: dict[str, str] = {}
    for path, volume in mounted.items():
        folder = Path(path).relative_to("/etc/raftline")
        if "configMap" in volume:
            files |= {
                f"{folder}/{name}": text for name, text in config_maps[volume["configMap"]["name"]].items()
            }
    for init in pod.get("initContainers", []):
        # test_kubernetes.py runs it.
        files[str(Path(init["args"][3]).relative_to("/etc/raftline"))] = f"zone-{ordinal % 3}"
    fields = {"metadata.labels['apps.kubernetes.io/pod-index']": str(ordinal)}
    variables = {}
    for entry in container["env"]:
        if "valueFrom" in entry:
            variables[entry["name"]] = fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        else:
            variables[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], entry["value"])
    probe = container["readinessProbe"]["httpGet"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    return Node(
        name=f"{stateful_set['metadata']['name']}-{ordinal}.{spec['serviceName']}.shop.svc.cluster.local",
        role=container["name"],
        id=ordinal,
        arguments=container["args"],
        volume=data["mountPath"],
        variables=variables,
        health_url=f"{ports[probe['port']]}{probe['path']}",
        config_files=files,
        secrets={path: volume["secret"] | group for path, volume in mounted.items() if "secret" in volume},
    )


def systemd() -> list[Node]:
    """Each unit's command, with its config file changed only where the file says that it must be.

    Of the two ways to start that the file shows, this takes the one without logins.
    """
    nodes = []
    for role, port, first in (("controller", 9192, 1), ("broker", 9092, 101)):
        unit = (DEPLOY / f"systemd/raftline-{role}.service").read_text()
        command = shlex.split(re.findall("^ExecStart=(.*)", unit, re.MULTILINE)[0])
        config = (DEPLOY / f"systemd/{role}.toml").read_text().replace("#   auth = ", "auth = ")
        state = re.findall("^StateDirectory=(.*)", unit, re.MULTILINE)[0]
        assert f'data-dir = "/var/lib/{state}"' in config
        for number in range(first, first + 3):
            own = config.replace(f"\nid = {first}\n", f"\nid = {number}\n")
            nodes.append(
                Node(
                    name=f"{role}-{number}.example.com",
                    role=role,
                    id=number,
                    arguments=command[1:],
                    volume="/var/lib/raftline",
                    health_url=f"{port}/readyz?in-sync",
                    config_files={f"{role}.toml": own.replace("broker-101.", f"broker-{number}.")},
                )
            )
    return nodes
