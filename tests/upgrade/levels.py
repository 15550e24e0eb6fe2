"""What the cluster's level allows and refuses. The previous release speaks level 1, and the new one 2."""

import json
import re
from functools import partial
from typing import Any

from confluent_kafka.admin import AdminClient, NewTopic

from clients import settings
from mixed import BINARIES, CONTROLLERS, NEW, OLD, MixedCluster, role
from raftline_testing.cluster import BROKERS
from raftline_testing.processes import Process, run
from raftline_testing.waiting import DEADLINE, until

FEATURE = "cluster config set num.partitions=4"


def version(release: str) -> str:
    return run(BINARIES[release], "--version").stdout.split()[1]


def wait_for_status(cluster: MixedCluster, controller: int) -> None:
    """Until the status at level 1, with this controller active, tells each node's release."""
    # The previous release announces nothing, so it may show as unknown.
    releases: dict[str, set[str | None]] = {OLD: {version(OLD), None}, NEW: {version(NEW)}}
    levels: dict[str, set[int | None]] = {OLD: {1, None}, NEW: {2}}
    listed = [(role(node), node) for node in cluster.releases]

    def is_right(node: Any) -> bool:
        runs = cluster.releases[node["id"]]
        return node["release"] in releases[runs] and node["level"] in levels[runs]

    def is_told() -> bool:
        cluster.activate(controller)
        status = cluster.look("cluster status")
        print("upgradable to", status["upgradable_to"], [tuple(node.values()) for node in status["nodes"]])
        assert status["level"] == 1
        return (
            sorted((node["role"], node["id"]) for node in status["nodes"]) == sorted(listed)
            and all(map(is_right, status["nodes"]))
            and status["upgradable_to"] == (None if cluster.nodes_on(OLD) else 2)
        )

    until(is_told)


def assert_refused(cluster: MixedCluster, command: str, via: tuple[int, ...]) -> str:
    done = cluster.attempt(command, via=via)
    assert done.returncode == 1, f"`{command}` ended with {done.returncode}: {done.stdout}{done.stderr}"
    return done.stderr


def assert_level_is_held(cluster: MixedCluster, controller: int) -> None:
    """With this controller active, and while some node is old."""
    wait_for_status(cluster, controller)
    old = {f"{role(node)} {node}" for node in cluster.nodes_on(OLD)}

    def names_no_other(command: str, via: tuple[int, ...]) -> bool:
        """A new node that is slow to answer is named too, since its release is unknown."""
        refusal = assert_refused(cluster, command, via)
        named = set(re.findall(r"(?:controller|broker) \d+", refusal))
        print(refusal, end="")
        assert named >= old
        return named == old

    for via, command in ((CONTROLLERS, "cluster upgrade --dry-run"), (BROKERS, "cluster upgrade")):
        until(partial(names_no_other, command, via))
        assert "raftline cluster upgrade" in assert_refused(cluster, FEATURE, via)
    assert cluster.look("cluster status")["level"] == 1


def raise_level(cluster: MixedCluster) -> None:
    wait_for_status(cluster, cluster.look("quorum status")["leader"])
    refusal = assert_refused(cluster, "consume __consumer_offsets --queue queue --until-end", BROKERS)
    assert "raftline cluster upgrade" in refusal
    step = {"from": 1, "to": 2}
    assert json.loads(cluster.output("cluster upgrade --dry-run --json")) == step | {"dry_run": True}
    assert "raftline cluster upgrade" in assert_refused(cluster, FEATURE, BROKERS)
    assert json.loads(cluster.output("cluster upgrade --json", via=BROKERS)) == step | {"dry_run": False}
    status = cluster.look("cluster status")
    assert (status["level"], status["upgradable_to"]) == (2, None)


def assert_feature_works(cluster: MixedCluster, login: dict[str, str]) -> None:
    cluster.output(FEATURE, via=BROKERS)
    admin = AdminClient(settings(cluster.bootstrap, login))
    admin.create_topics([NewTopic("by-default", -1, -1)])["by-default"].result(DEADLINE)
    assert len(cluster.look("topic describe by-default", BROKERS)["partitions"]) == 4
    cluster.output("group reset queue --queue --topic by-default --to start", via=BROKERS)
    assert cluster.look("group describe queue", BROKERS)["type"] == "share"
    admin.delete_topics(["by-default"])["by-default"].result(DEADLINE)
    cluster.output("topic restore by-default", via=BROKERS)
    assert len(cluster.look("topic describe by-default", BROKERS)["partitions"]) == 4


def membership(cluster: MixedCluster) -> object:
    quorum = cluster.look("quorum status")
    voters = [(voter["id"], voter["directory_id"]) for voter in quorum["voters"]]
    return voters, quorum["learners"], cluster.broker_states(), cluster.look("cluster status")["level"]


def assert_old_binary_is_refused(cluster: MixedCluster, node: int) -> None:
    """In place of a node that is stopped: on its directory, and on an empty one."""
    before, own = membership(cluster), cluster.data_dir(node)

    def is_turned_away() -> bool:
        logs = (cluster.running[one].log.read_text() for one in CONTROLLERS if one != node)
        return any(f"cannot add controller {node}: its release" in log for log in logs)

    for data_dir in (own, cluster.folder / f"{node}-empty"):
        old = Process(
            cluster.folder / f"old-{data_dir.name}", [BINARIES[OLD], *cluster.arguments(node, data_dir)]
        )
        try:
            if node in BROKERS or data_dir == own:
                assert old.wait(DEADLINE) == 1 and "run a newer" in old.log.read_text(), old.tail()
            else:
                # A blank controller is sent nothing that would stop it. It waits, and gets no vote.
                until(is_turned_away)
            assert membership(cluster) == before, (
                f"the old {role(node)} on {data_dir} has changed the cluster"
            )
        finally:
            old.kill()
