"""A cluster goes from the previous release to the new one under load, node by node, and then up a level."""

import json
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

import levels
from load import EVENTS, GROUPS, LEDGER, PARTITIONS, PAYMENTS, TRANSACTIONAL_ID, Load
from mixed import (
    BINARIES,
    CONTROLLERS,
    NEW,
    OLD,
    MixedCluster,
    SecuredMixedCluster,
    coordinator_partition,
    role,
)
from raftline_testing.cluster import BROKERS
from raftline_testing.processes import run, tail
from raftline_testing.secured import SCRAM_256, SCRAM_512
from raftline_testing.waiting import until


class Upgrade:
    """The steps of the test. After each, the load must get through."""

    def __init__(self, cluster: MixedCluster) -> None:
        self.cluster, self.began = cluster, time.monotonic()
        for topic in (EVENTS, PAYMENTS):
            cluster.output(f"topic create {topic} --partitions {PARTITIONS}", via=BROKERS)
        self.admin: dict[str, str] = {}
        writer = reader = self.admin
        if isinstance(cluster, SecuredMixedCluster):
            self.admin = cluster.admin.librdkafka()
            writes = f"write --topic {EVENTS} --topic {PAYMENTS} --transactional-id {TRANSACTIONAL_ID}"
            commits = f"read --topic {EVENTS} --group {LEDGER}"
            writer = cluster.enrol("writer", SCRAM_512, writes, commits).librdkafka()
            reads = f"read --topic {EVENTS} --topic {PAYMENTS} --group *"
            reader = cluster.enrol("reader", SCRAM_256, reads).librdkafka()
        self.load = Load(cluster, writer, reader)

    def say(self, step: str) -> None:
        print(f"==> {time.monotonic() - self.began:.0f} s: {step}", flush=True)

    def replace(self, *nodes: int) -> None:
        for node in nodes:
            self.say(f"{role(node)} {node} goes to the new release")
            self.cluster.stop(node)
            self.cluster.start(node, NEW)
            self.load.wait_for_progress()

    def roll_back(self, *nodes: int) -> None:
        for node in nodes:
            self.say(f"{role(node)} {node} goes back")
            self.cluster.roll_back(node)
            self.load.wait_for_progress()

    def crash(self, *nodes: int) -> None:
        self.say(f"{nodes} are killed")
        for node in nodes:
            self.cluster.kill(node)
        for node in nodes:
            self.cluster.wait_until_missed(node)
        self.load.wait_for_progress()
        for node in nodes:
            self.cluster.launch(node)
        for node in nodes:
            self.cluster.wait_for_health(node)

    def put_in_charge(self, controller: int, broker: int) -> None:
        """The controller is active, and the broker coordinates the groups and the transactional id."""
        self.say(f"controller {controller} and broker {broker} are in charge")
        cluster, groups = self.cluster, [*GROUPS, LEDGER]

        def creates_a_topic() -> bool:
            """False if an election came between, so that it is not known which controller did it."""
            epoch, topic = cluster.activate(controller), f"under-{controller}-{uuid.uuid4().hex[:8]}"
            cluster.output(f"topic create {topic} --partitions {PARTITIONS}", via=BROKERS)
            self.assert_round_trip(topic, NEW, BROKERS)
            return cluster.look("quorum status")["epoch"] == epoch

        until(creates_a_topic)
        for group in groups:
            cluster.prefer(broker, "__consumer_offsets", coordinator_partition(group))
        cluster.prefer(broker, "__transaction_state", coordinator_partition(TRANSACTIONAL_ID))
        questions = [*(f"group describe {one}" for one in groups), f"transaction describe {TRANSACTIONAL_ID}"]

        def coordinates() -> bool:
            return all(cluster.look(question, BROKERS)["coordinator"] == broker for question in questions)

        def carries_the_load() -> bool:
            if not coordinates():
                return False
            self.load.wait_for_progress()
            return coordinates()

        self.load.until(carries_the_load)
        levels.assert_level_is_held(cluster, controller)

    def assert_round_trip(self, topic: str, cli: str, via: tuple[int, ...]) -> None:
        lines = [f"line {number}" for number in range(10)]
        self.cluster.output(f"produce {topic} --key-separator e", cli=cli, via=via, stdin="\n".join(lines))
        read = f"consume {topic} --from-beginning --until-end --key-separator e"
        assert self.cluster.output(read, cli=cli, via=via).splitlines() == lines

    def use_command_line(self, cli: str, controller: int, broker: int) -> None:
        """That of the release `cli`, given the address of one node."""
        self.say(f"the {cli} command line asks controller {controller} and broker {broker}")
        cluster, topic = self.cluster, f"by-{cli}-{uuid.uuid4().hex[:8]}"

        def ask(command: str, node: int = broker) -> str:
            return cluster.output(f"{command} --json", cli=cli, via=(node,))

        ask(f"topic create {topic} --partitions 2")
        self.assert_round_trip(topic, cli, (broker,))
        assert len(json.loads(ask(f"topic describe {topic}"))["partitions"]) == 2
        assert [len(json.loads(ask(f"group describe {group}"))["members"]) for group in GROUPS] == [1, 1]
        assert json.loads(ask(f"transaction describe {TRANSACTIONAL_ID}"))["id"] == TRANSACTIONAL_ID
        for node in (controller, broker):
            assert tuple(one["id"] for one in json.loads(ask("cluster status", node))["brokers"]) == BROKERS
            assert tuple(one["id"] for one in json.loads(ask("quorum status", node))["voters"]) == CONTROLLERS
            assert topic in ask("metadata log", node)
        if isinstance(cluster, SecuredMixedCluster):
            users = [one["name"] for one in json.loads(ask("user list"))["users"]]
            assert users == ["admin", "reader", "writer"]
            login = ["--user", "reader", "--password-file", cluster.password_file]
            place = ["--tls-ca", cluster.certs / "ca.pem", "--bootstrap", cluster.addresses[broker]]
            assert "reader" in run(BINARIES[cli], "topic", "delete", EVENTS, *login, *place, status=1).stderr
        ask(f"topic delete {topic}")


@pytest.fixture(params=[MixedCluster, SecuredMixedCluster], ids=["plain", "secured"])
def upgrade(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Upgrade]:
    """If the test fails, pytest shows its steps and the end of each node's log."""
    with request.param(tmp_path).started() as cluster:
        upgrade = Upgrade(cluster)
        with upgrade.load.running():
            yield upgrade
            for log in sorted(tmp_path.glob("node-*.log")):
                print(tail(log))


@pytest.mark.timeout(1200)
def test_a_rolling_upgrade_loses_nothing_can_be_undone_and_ends_a_level_higher(upgrade: Upgrade) -> None:
    cluster, load = upgrade.cluster, upgrade.load
    load.wait_for_progress()
    upgrade.use_command_line(NEW, 1, 101)

    # The old release takes over from the new one, and so reads what that has written.
    upgrade.replace(1, 101)
    upgrade.put_in_charge(1, 101)
    upgrade.use_command_line(OLD, 1, 101)
    upgrade.crash(1, 101)
    upgrade.replace(2, 102)
    upgrade.put_in_charge(3, 103)
    upgrade.use_command_line(NEW, 3, 103)
    upgrade.crash(3, 103)
    upgrade.replace(3, 103)
    levels.wait_for_status(cluster, 2)

    # What a node has announced no longer holds once it has gone back, whether it is then up or down.
    upgrade.roll_back(1, 101)
    upgrade.put_in_charge(1, 101)
    levels.assert_level_is_held(cluster, 2)
    for node in (1, 101):
        upgrade.say(f"{role(node)} {node} stops, and goes forward again")
        cluster.stop(node)
        levels.assert_level_is_held(cluster, 2)
        cluster.start(node, NEW)
        load.wait_for_progress()

    upgrade.say("the level rises")
    levels.raise_level(cluster)
    levels.assert_feature_works(cluster, upgrade.admin)
    load.wait_for_progress()
    upgrade.use_command_line(OLD, 2, 102)
    for node in (3, 103):
        upgrade.say(f"{role(node)} {node} cannot go back")
        cluster.stop(node)
        levels.assert_old_binary_is_refused(cluster, node)
        cluster.start(node, NEW)
        load.wait_for_progress()

    upgrade.say("the load ends")
    load.stop_and_verify()
