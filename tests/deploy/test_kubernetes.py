"""The chart against Kubernetes' own control plane."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from commands import refusal, run, wait_until
from control_plane import PODS, ControlPlane, Kubelet, is_ready
from manifests import CHART, EXTERNAL
from raftline_testing.addresses import free_port
from raftline_testing.cli import ROOT, Cli, node_arguments
from raftline_testing.processes import Process, Spawn, spawning
from raftline_testing.waiting import Failure

# Release 0.1.0.
PREVIOUS = "9f17aee"
SETS = "apis/apps/v1/namespaces/shop/statefulsets"


@pytest.fixture
def spawn(tmp_path: Path) -> Iterator[Spawn]:
    with spawning(tmp_path) as spawn:
        yield spawn


@pytest.fixture
def plane(tmp_path: Path, spawn: Spawn) -> ControlPlane:
    return ControlPlane(tmp_path, spawn)


def install_the_last_release(plane: ControlPlane, work: Path) -> None:
    run("git", "-C", ROOT, "archive", f"--output={work}/old.tar", f"{PREVIOUS}:deploy/helm")
    run("tar", "-xf", work / "old.tar", "-C", work)
    plane.helm("install", "events", work / "raftline", "--create-namespace")


def test_an_upgrade_from_the_last_release_takes_no_second_pod_down(
    plane: ControlPlane, spawn: Spawn, binary: Path, tmp_path: Path
) -> None:
    # The roller also asks the cluster itself. These nodes answer for the pods, which run nothing.
    addresses = {node: f"127.0.0.1:{free_port()}" for node in (1, 101, 102, 103)}

    def start(node: int) -> Process:
        return spawn(binary, *node_arguments(node, tmp_path / str(node), addresses[node], {1: addresses[1]}))

    nodes, cli = {node: start(node) for node in addresses}, Cli(binary, addresses[1])
    wait_until("three brokers", lambda: all("is active" in nodes[node].logged() for node in (101, 102, 103)))
    cli.run("topic", "create", "orders", "--replicas", "3")

    install_the_last_release(plane, tmp_path)

    def uids() -> dict[str, str]:
        return {name: pod["metadata"]["uid"] for name, pod in plane.pods().items()}

    with Kubelet(plane).running() as kubelet:
        wait_until("six pods are ready", lambda: kubelet.ready_counts[-1:] == [6])
        kubelet.ready_counts.clear()
        held, before = "events-raftline-broker-0", uids()
        kubelet.held.add(held)
        wait_until("one pod is not ready", lambda: not is_ready(plane.pods()[held]))

        plane.helm("upgrade", "events", CHART, "--reuse-values", "--set=security.enabled=false")
        deployment = plane.call("GET", "apis/apps/v1/namespaces/shop/deployments/events-raftline-roller")
        pod = deployment["spec"]["template"]["spec"]
        roller = spawn(
            *cli.command(*pod["containers"][0]["args"], *plane.flags_of(pod["serviceAccountName"]))
        )

        def says(text: str) -> None:
            wait_until(text, lambda: text in "".join(roller.lines()[-1:]))

        def replaced() -> list[str]:
            return [name for name, uid in uids().items() if before[name] != uid]

        # The pod that is down already goes first, and its successor stays unready.
        wait_until("it is replaced", replaced)
        says(f"waiting: {held} is not ready")
        for name in ("events-raftline-broker-2", "events-raftline-controller-2"):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            assert plane.call("POST", f"{PODS}/{name}/eviction", eviction)["code"] == 429
        assert replaced() == [held]

        # A broker of that release stays Ready when it drops out of sync.
        nodes[103].stop()
        kubelet.held.clear()
        says("waiting: broker 103 is not in sync")
        assert replaced() == [held]

        start(103)
        says("every pod is up to date and ready")
        assert replaced() == list(before)
        assert min(kubelet.ready_counts) == 5


def test_the_last_release_is_secured_by_two_upgrades(plane: ControlPlane, tmp_path: Path) -> None:
    def upgrade(allows_plaintext: str) -> None:
        setting = f"--set=security.allowPlaintext={allows_plaintext}"
        plane.helm("upgrade", "events", CHART, "--reuse-values", setting)

    def have_all_pods(field: str) -> bool:
        return [each["status"].get(field) for each in plane.call("GET", SETS)["items"]] == [3, 3]

    install_the_last_release(plane, tmp_path)
    wait_until("there are six pods", lambda: have_all_pods("replicas"))
    with pytest.raises(Failure, match="one upgrade cannot turn TLS on"):
        upgrade("false")
    upgrade("true")
    with pytest.raises(Failure, match="has updated 0 of 3"):
        upgrade("false")
    wait_until("no pod counts as updated", lambda: not have_all_pods("updatedReplicas"))
    plane.call("DELETE", PODS)
    wait_until("every pod is updated", lambda: have_all_pods("updatedReplicas"))
    upgrade("false")


def test_a_broker_learns_the_zone_of_its_machine(plane: ControlPlane, binary: Path, tmp_path: Path) -> None:
    options = [f"--set-json={EXTERNAL}", "--set=networkPolicy.enabled=true", "--create-namespace"]
    plane.helm("install", "events", CHART, *options)
    pod = plane.call("GET", f"{SETS}/events-raftline-broker")["spec"]["template"]["spec"]
    command, verb, _, _, label = pod["initContainers"][0]["args"]
    flags, file = plane.flags_of(pod["serviceAccountName"]), tmp_path / "zone"
    for node, labels, zone in [
        ("zoned", {"topology.kubernetes.io/zone": "eu-1b"}, "eu-1b"),
        ("plain", {}, ""),
    ]:
        plane.call("POST", "api/v1/nodes", {"metadata": {"name": node, "labels": labels}})
        run(binary, command, verb, node, file, label, *flags)
        assert file.read_text() == zone
    assert "not found" in refusal(binary, command, verb, "unknown", file, label, *flags)
