"""Groups of KIP-848's consumer protocol, with each library that has it."""

import json
import sys
import time
from collections.abc import Sequence
from typing import Any

import pytest
from confluent_kafka import ConsumerGroupType
from confluent_kafka.admin import AdminClient

from clients import consumer, described, numbered, send
from conftest import Create
from processes import BUILT, HERE, JAVA
from raftline_testing.cluster import Cluster
from raftline_testing.processes import Process, Spawn, run
from raftline_testing.waiting import until

MEMBERS: dict[str, Sequence[object]] = {
    "java": [*JAVA, "Member"],
    "librdkafka": [sys.executable, HERE / "librdkafka_member.py"],
    "franz-go": [BUILT / "go-member"],
}
PARTITIONS = 6


def rows(member: Process) -> list[list[str]]:
    return [line.split() for line in member.lines()]


def owners(members: list[Process]) -> dict[int, Process]:
    """Replays what the members have told. No partition may have had two at once, or been lost."""
    # The members are read one after another, so only what came before now is complete.
    now = time.time_ns() // 1000
    told = ((row, member) for member in members for row in rows(member))
    events = [(row, member) for row, member in told if row[0] != "read" and int(row[2]) < now]
    held: dict[int, Process] = {}
    for (event, partition, _), member in sorted(events, key=lambda one: int(one[0][2])):
        assert event != "lost", member.tail()
        if event == "assigned":
            assert held.setdefault(int(partition), member) is member, f"{partition} had two owners"
        elif held.get(int(partition)) is member:
            del held[int(partition)]
    return held


@pytest.mark.parametrize("client", MEMBERS)
def test_a_live_group_changes_protocol_member_by_member_and_back_across_a_killed_coordinator(
    cluster: Cluster, create: Create, spawn: Spawn, client: str
) -> None:
    group = topic = create(PARTITIONS)
    everyone: list[Process] = []
    sent: list[bytes] = []

    def start(protocol: str) -> Process:
        everyone.append(spawn(*MEMBERS[client], cluster.bootstrap, f"^{topic}.*", group, protocol))
        return everyone[-1]

    def describe() -> Any:
        return json.loads(cluster.run("group", "describe", group, "--json"))

    def read() -> list[bytes]:
        return sorted(row[1].encode() for member in everyone for row in rows(member) if row[0] == "read")

    def settle(kind: str, *members: Process) -> None:
        """The members share the partitions evenly, and read and commit what is sent to each, once."""

        def is_even() -> bool:
            held = list(owners(everyone).values())
            return all(held.count(member) == PARTITIONS // len(members) for member in members)

        until(is_even)
        until(lambda: (found := describe())["type"] == kind and found["state"] == "stable")
        values = numbered(10 * PARTITIONS, len(sent))
        sent.extend(values)
        records = [{"value": value, "partition": index % PARTITIONS} for index, value in enumerate(values)]
        # Leaders go back to a restarted broker meanwhile, and a plain retry would store records twice.
        send(cluster.bootstrap, topic, records, enable_idempotence=True)
        until(lambda: len(read()) >= len(sent))
        until(lambda: sum(one["committed"] or 0 for one in describe()["partitions"]) == len(sent))
        assert read() == sent

    # A second rebalance gives a sticky assignor something to remember.
    old = [start("classic")]
    settle("classic", *old)
    old.append(start("classic"))
    settle("classic", *old)
    first = start("consumer")
    settle("consumer", *old, first)
    old[0].finish()
    second = start("consumer")
    victim = describe()["coordinator"]
    cluster.kill(victim)
    assert describe()["coordinator"] != victim
    # A franz-go member with nothing to commit asks only the old coordinator, until that answers.
    cluster.start_missing()
    settle("consumer", old[1], first, second)
    old[1].finish()
    settle("consumer", first, second)

    back = start("classic")
    settle("consumer", back, first, second)
    first.finish()
    second.finish()
    settle("classic", back)
    back.finish()


def test_a_static_member_returns_to_its_partitions_and_the_other_keeps_its_own(
    bootstrap: str, admin: AdminClient, create: Create
) -> None:
    topic, revoked = create(4), []

    def join(instance: str) -> Any:
        settings = {"group_protocol": "consumer", "group_remote_assignor": "range"}
        member = consumer(bootstrap, topic, group_instance_id=instance, **settings)
        member.subscribe([topic], on_revoke=lambda *_: revoked.append(instance))
        return member

    def shares() -> list[list[int]]:
        assert not any(member.poll(0.02) for member in members)
        return [sorted(one.partition for one in member.assignment()) for member in members]

    members = [join("a"), join("b")]
    until(lambda: shares() == [[0, 1], [2, 3]])
    revoked.clear()
    members.pop().close()
    members.append(join("b"))
    until(lambda: shares() == [[0, 1], [2, 3]])
    group = described(admin, topic)
    assert (revoked, group.type, group.partition_assignor) == (["b"], ConsumerGroupType.CONSUMER, "range")

    tool = [*JAVA, "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"]
    shown = run(
        *tool, "--bootstrap-server", bootstrap, "--describe", "--group", topic, "--members", "--verbose"
    )
    assert f"{topic}:0,1" in shown.stdout and f"{topic}:2,3" in shown.stdout
    for member in members:
        member.close()
