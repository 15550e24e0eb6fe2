"""Kafka's own command-line tools, and Kafka Connect."""

import json
import re
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from clients import committed, numbered, read_all, send
from conftest import Create
from processes import CLIENTS, JAVA
from raftline_testing.addresses import free_addresses
from raftline_testing.cluster import BROKERS, CONTROLLER, Cluster
from raftline_testing.processes import Process, Spawn, run
from raftline_testing.waiting import DEADLINE, until

TOOLS = "org.apache.kafka.tools"
Tool = Callable[..., str]


@pytest.fixture
def tool(bootstrap: str) -> Tool:
    """Runs a main class with `arguments` split at spaces, and returns what it printed."""

    def tool(main: str, arguments: str, **options: Any) -> str:
        command = [*JAVA, main, "--bootstrap-server", bootstrap, *arguments.split()]
        return run(*command, **options).stdout

    return tool


def rows(table: str) -> list[list[str]]:
    return [line.split() for line in table.splitlines() if line.strip()]


def test_topic_command_takes_a_topic_through_its_life(cluster: Cluster, tool: Tool, name: str) -> None:
    def topics(arguments: str, **options: Any) -> str:
        return tool(f"{TOOLS}.TopicCommand", arguments, **options)

    topics(f"--create --topic {name} --partitions 2 --replication-factor 3 --config retention.ms=60000")
    assert "already exists" in topics(f"--create --topic {name}", status=1)
    topics(f"--alter --topic {name} --partitions 5")
    text = topics(f"--describe --topic {name}")
    assert re.search(r"PartitionCount: 5\s+ReplicationFactor: 3\s+Configs: .*retention.ms=60000", text)
    leaders = [int(leader) for leader in re.findall(r"Leader: (\d+)", text)]
    assert leaders == [partition["leader"] for partition in cluster.partitions(name)]
    assert name in topics("--list").split()
    topics(f"--delete --topic {name}")
    assert name not in cluster.run("topic", "list")


def test_config_command_changes_a_topic_and_shows_a_broker(tool: Tool, create: Create) -> None:
    def configs(arguments: str, **options: Any) -> str:
        return tool(f"{TOOLS}.ConfigCommand", arguments, **options)

    topic = create(segment_ms=60_000)
    change = "--add-config retention.ms=1000,cleanup.policy=[compact,delete] --delete-config segment.ms"
    configs(f"--alter --topic {topic} {change}")
    shown = [row[0] for row in rows(configs(f"--describe --topic {topic}"))[1:]]
    assert sorted(shown) == ["cleanup.policy=compact,delete", "retention.ms=1000"]
    assert "log.retention.ms=604800000" in configs(f"--describe --all --broker {BROKERS[0]}")


def test_every_topic_setting_that_the_java_client_knows_is_known_here(tool: Tool, create: Create) -> None:
    known = run(*CLIENTS["java"], "topic-settings").stdout.split()
    shown = tool(f"{TOOLS}.ConfigCommand", f"--describe --all --topic {create()}")
    assert "retention.ms" in known
    assert [setting for setting in known if f" {setting}=" not in shown] == []


def test_consumer_group_command_describes_resets_and_deletes(
    bootstrap: str, admin: AdminClient, tool: Tool, create: Create, spawn: Spawn
) -> None:
    def groups(arguments: str) -> str:
        return tool(f"{TOOLS}.consumer.group.ConsumerGroupCommand", arguments)

    group = topic = create()
    send(bootstrap, topic, numbered(50))
    member = spawn(*CLIENTS["librdkafka"], "consume", bootstrap, topic, group)
    until(lambda: committed(admin, group) == {0: 50})
    assert [group, "Stable"] in rows(groups("--list --state"))
    row = rows(groups(f"--describe --group {group}"))[1]
    assert (row[:6], row[-2:]) == ([group, topic, "0", "50", "50", "0"], ["/127.0.0.1", "rdkafka"])
    member.finish()
    groups(f"--reset-offsets --group {group} --topic {topic} --shift-by -20 --execute")
    assert committed(admin, group) == {0: 30}
    assert "successful" in groups(f"--delete --group {group}")
    assert committed(admin, group) == {}


def test_a_partition_is_reassigned_and_its_preferred_leader_elected(
    cluster: Cluster, tool: Tool, name: str, tmp_path: Path
) -> None:
    def reassign(arguments: str) -> str:
        return tool(f"{TOOLS}.reassign.ReassignPartitionsCommand", arguments)

    def move(replicas: list[int], options: str = "") -> None:
        plan = tmp_path / "plan.json"
        partitions = [{"topic": name, "partition": 0, "replicas": replicas}]
        plan.write_text(json.dumps({"version": 1, "partitions": partitions}))
        assert "Successfully started" in reassign(f"--execute --reassignment-json-file {plan} {options}")
        until(lambda: cluster.partitions(name)[0]["replicas"] == replicas)
        assert "is completed" in reassign(f"--verify --reassignment-json-file {plan}")

    cluster.run("topic", "create", name, "--replicas", "1")
    send(cluster.bootstrap, name, numbered(1000))
    others = [broker for broker in BROKERS if broker != cluster.partitions(name)[0]["leader"]]
    move(others, "--throttle 50000000")
    assert "No partition reassignments" in reassign("--list")
    if cluster.partitions(name)[0]["leader"] == others[0]:
        others.reverse()
    move(others)
    tool(f"{TOOLS}.LeaderElectionCommand", f"--election-type preferred --topic {name} --partition 0")
    assert cluster.partitions(name)[0]["leader"] == others[0]
    assert len(read_all(cluster.bootstrap, name)) == 1000


def test_metadata_quorum_command_shows_the_controllers(tool: Tool) -> None:
    status = tool(f"{TOOLS}.MetadataQuorumCommand", "describe --status")
    assert ["LeaderId:", str(CONTROLLER)] in rows(status)
    replicas = rows(tool(f"{TOOLS}.MetadataQuorumCommand", "describe --replication"))
    assert (replicas[1][0], replicas[1][-1]) == (str(CONTROLLER), "Leader")


def test_feature_command_shows_the_levels_of_kafka_4_4(tool: Tool) -> None:
    features = [
        dict(zip(row[::2], row[1::2], strict=True))
        for row in rows(tool(f"{TOOLS}.FeatureCommand", "describe"))
    ]
    assert {one["Feature:"]: one["FinalizedVersionLevel:"] for one in features} == {
        "eligible.leader.replicas.version": "1",
        "group.version": "1",
        "metadata.version": "4.4-IV2",
        "share.version": "2",
        "transaction.version": "2",
    }


def test_the_java_tools_list_config_resources_and_transactions_by_pattern(
    bootstrap: str, tool: Tool, name: str
) -> None:
    # The tool lists these with ListConfigResources, and fails if that is not served.
    assert tool(f"{TOOLS}.ConfigCommand", "--describe --entity-type client-metrics") == ""
    for suffix in ("a", "b"):
        Producer({"bootstrap.servers": bootstrap, "transactional.id": f"{name}-{suffix}"}).init_transactions(
            DEADLINE
        )
    listed = rows(tool(f"{TOOLS}.TransactionsCommand", f"list --transactional-id-pattern {name}-[a]"))
    assert [row[0] for row in listed[1:]] == [f"{name}-a"]


def test_the_console_clients_pass_lines_through(tool: Tool, create: Create) -> None:
    topic, text = create(), "".join(f"line {number}\n" for number in range(500))
    tool(f"{TOOLS}.ConsoleProducer", f"--topic {topic}", stdin=text)
    reading = f"--topic {topic} --from-beginning --max-messages 500"
    assert tool(f"{TOOLS}.consumer.ConsoleConsumer", reading) == text
    assert tool(f"{TOOLS}.GetOffsetShell", f"--topic {topic}") == f"{topic}:0:500\n"
    logs = json.loads(tool(f"{TOOLS}.LogDirsCommand", f"--describe --topic-list {topic}").splitlines()[-1])
    assert [broker["logDirs"][0]["partitions"][0]["size"] > len(text) for broker in logs["brokers"]] == [
        True
    ] * 3


def test_the_performance_clients_move_every_record(tool: Tool, create: Create) -> None:
    load = f"--topic {create(3)} --num-records 20000"
    assert "20000 records sent" in tool(
        f"{TOOLS}.ProducerPerformance", f"{load} --record-size 100 --throughput -1"
    )
    header, figures = tool(f"{TOOLS}.ConsumerPerformance", f"{load} --timeout 60000").splitlines()[-2:]
    assert dict(zip(header.split(", "), figures.split(", "), strict=True))["data.consumed.in.nMsg"] == "20000"


def test_connect_workers_form_a_group(
    cluster: Cluster, admin: AdminClient, spawn: Spawn, name: str, tmp_path: Path
) -> None:
    def start(address: str) -> Process:
        settings = {
            "bootstrap.servers": cluster.bootstrap,
            "group.id": name,
            "listeners": f"http://{address}",
            "plugin.discovery": "service_load",
            "heartbeat.interval.ms": 300,
        }
        for part in ("key", "value"):
            settings[f"{part}.converter"] = "org.apache.kafka.connect.storage.StringConverter"
        for store in ("config", "offset", "status"):
            settings[f"{store}.storage.topic"] = f"{name}-{store}"
        path = tmp_path / f"{address}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return spawn(*JAVA, "org.apache.kafka.connect.cli.ConnectDistributed", path)

    def has_members(count: int) -> bool:
        assert not workers[0].has_exited(), workers[0].tail()
        groups: list[Any] = admin.list_groups(name, timeout=DEADLINE)
        return [(one.protocol_type, one.state, len(one.members)) for one in groups] == [
            ("connect", "Stable", count)
        ]

    workers = [start(address) for address in free_addresses(2)]
    until(lambda: has_members(2))
    workers[1].signal(signal.SIGTERM)
    until(lambda: has_members(1))
