"""TLS, logins, ACLs and quotas, as Kafka's clients and tools meet them."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import KafkaError, KafkaException, ThrottleEvent, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from clients import committed, consumer, numbered, read_all, refusal, send, values
from processes import CLIENTS, JAVA
from raftline_testing.cluster import BROKERS
from raftline_testing.processes import Spawn, run
from raftline_testing.secured import CERTIFICATE, PASSWORD, PLAIN, SCRAM_256, SCRAM_512, Login, SecuredCluster
from raftline_testing.waiting import DEADLINE, until

Tool = Callable[..., str]
# The kind of resource, its name, whether that is a prefix, the host, the operation, and whether it denies.
Rule = tuple[str, str, bool, str, str, bool]

WRONG_LOGIN = "the user name or the password is wrong"
# A client that took a refusal for a passing fault would try for at least twice as long.
PROMPT_S = 30


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SecuredCluster]:
    with SecuredCluster(tmp_path_factory.mktemp("secured")).started() as cluster:
        yield cluster


@pytest.fixture
def topic(cluster: SecuredCluster, name: str) -> str:
    """The test's user and group have the same name."""
    cluster.change(f"topic create {name} --partitions 3 --replicas 3")
    return name


@pytest.fixture
def tool(cluster: SecuredCluster, tmp_path: Path) -> Tool:
    """Runs one of Kafka's tools, by default as the administrator, and returns all that it printed."""

    def tool(main: str, arguments: str, login: Login = cluster.admin, status: int = 0) -> str:
        file = tmp_path / "client.properties"
        file.write_text("\n".join(login.arguments("java")))
        connection = ["--bootstrap-server", cluster.bootstrap, "--command-config", file]
        done = run(*JAVA, f"org.apache.kafka.tools.{main}", *connection, *arguments.split(), status=status)
        cluster.agree()
        return done.stdout + done.stderr

    return tool


def admin_client(cluster: SecuredCluster, login: Login) -> AdminClient:
    return AdminClient({"bootstrap.servers": cluster.bootstrap, **login.librdkafka()})


def producing(cluster: SecuredCluster, client: str, login: Login, topic: str) -> list[object]:
    return [*CLIENTS[client], "produce", cluster.bootstrap, topic, "gzip", *login.arguments(client)]


def consuming(cluster: SecuredCluster, client: str, login: Login, topic: str) -> list[object]:
    return [*CLIENTS[client], "consume", cluster.bootstrap, topic, topic, *login.arguments(client)]


def failure_to_produce(cluster: SecuredCluster, client: str, login: Login, topic: str) -> str:
    started = time.monotonic()
    log = run(*producing(cluster, client, login, topic), stdin="refused\n", status=1).stderr
    assert time.monotonic() - started < PROMPT_S, log
    return log


def stored(cluster: SecuredCluster, topic: str) -> list[str]:
    return sorted(cluster.run("consume", topic, "--from-beginning", "--until-end").split())


@pytest.mark.parametrize(
    ("client", "method"),
    [
        ("java", SCRAM_512),
        ("java", CERTIFICATE),
        ("librdkafka", SCRAM_256),
        ("librdkafka", CERTIFICATE),
        ("franz-go", SCRAM_512),
        ("sarama", PLAIN),
        ("kafkajs", SCRAM_256),
    ],
)
def test_a_user_with_the_least_rights_produces_and_consumes_in_a_group(
    cluster: SecuredCluster, spawn: Spawn, topic: str, client: str, method: str
) -> None:
    login = cluster.enrol(topic, method, f"read,write --topic {topic}", f"read --group {topic}")
    sent = [f"{number:04}" for number in range(1000)]
    member = spawn(*consuming(cluster, client, login, topic))
    run(*producing(cluster, client, login, topic), stdin="\n".join(sent) + "\n")
    until(lambda: len(member.lines()) >= len(sent))
    member.finish()
    assert sorted(line.split()[2] for line in member.lines()) == sent
    assert sum(committed(admin_client(cluster, cluster.admin), topic).values()) == len(sent)


def test_a_listener_without_tls_takes_a_password_and_names_only_its_like(
    cluster: SecuredCluster, topic: str
) -> None:
    login, inside = cluster.enrol(topic, SCRAM_256, f"write --topic {topic}"), cluster.without_tls
    settings = login.librdkafka() | {"security.protocol": "SASL_PLAINTEXT"}
    bootstrap = ",".join(inside.values())
    brokers = AdminClient({"bootstrap.servers": bootstrap, **settings}).list_topics(timeout=DEADLINE).brokers
    assert {id: f"{one.host}:{one.port}" for id, one in brokers.items()} == inside
    send(bootstrap, topic, [{"value": b"%d" % index, "partition": index} for index in range(3)], **settings)
    assert stored(cluster, topic) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("client", "method", "error"),
    [
        ("java", SCRAM_512, "SaslAuthenticationException"),
        ("librdkafka", SCRAM_256, "_AUTHENTICATION"),
        ("librdkafka", PLAIN, "_AUTHENTICATION"),
        ("franz-go", SCRAM_512, "SASL_AUTHENTICATION_FAILED"),
        ("kafkajs", SCRAM_256, "KafkaJSSASLAuthenticationError"),
    ],
)
def test_a_wrong_password_and_an_unknown_user_are_refused_alike_and_promptly(
    cluster: SecuredCluster, topic: str, client: str, method: str, error: str
) -> None:
    login = cluster.enrol(topic, method, f"write --topic {topic}")
    for wrong in (replace(login, password="mistyped"), replace(login, name="unknown")):
        assert re.search(f"{error}.*{WRONG_LOGIN}", failure_to_produce(cluster, client, wrong, topic))
    assert stored(cluster, topic) == []


@pytest.mark.parametrize(
    ("client", "error"),
    [
        ("java", "TopicAuthorizationException"),
        ("librdkafka", "TOPIC_AUTHORIZATION_FAILED"),
        ("franz-go", "TOPIC_AUTHORIZATION_FAILED"),
        ("sarama", "not authorized to access this topic"),
    ],
)
def test_a_user_who_may_only_read_a_topic_cannot_write_to_it(
    cluster: SecuredCluster, topic: str, client: str, error: str
) -> None:
    # Without the right to write anywhere, it would be refused a producer id before it came to the topic.
    login = cluster.enrol(topic, PLAIN, f"read --topic {topic}", "write --topic another")
    assert error in failure_to_produce(cluster, client, login, topic)
    assert stored(cluster, topic) == []


def test_a_user_who_may_write_nowhere_gets_no_producer_id(cluster: SecuredCluster, topic: str) -> None:
    login = cluster.enrol(topic, SCRAM_512, f"read --topic {topic}")
    assert "ClusterAuthorizationException" in failure_to_produce(cluster, "java", login, topic)


@pytest.mark.parametrize(
    ("client", "right", "error"),
    [
        ("java", "read --topic", "GroupAuthorizationException"),
        ("java", "read --group", "TopicAuthorizationException"),
        ("librdkafka", "read --topic", "GROUP_AUTHORIZATION_FAILED"),
        ("librdkafka", "read --group", "TOPIC_AUTHORIZATION_FAILED"),
    ],
)
def test_a_member_needs_both_its_topic_and_its_group(
    cluster: SecuredCluster, spawn: Spawn, topic: str, client: str, right: str, error: str
) -> None:
    cluster.run("produce", topic, stdin="secret\n")
    member = spawn(*consuming(cluster, client, cluster.enrol(topic, SCRAM_512, f"{right} {topic}"), topic))
    assert member.wait(DEADLINE) != 0
    assert error in member.log.read_text()
    assert member.out.read_text() == ""


def test_a_user_who_may_only_write_a_topic_cannot_fetch_from_it(cluster: SecuredCluster, topic: str) -> None:
    settings = cluster.enrol(topic, SCRAM_512, f"write --topic {topic}", "read --group unused").librdkafka()
    send(cluster.bootstrap, topic, [{"value": b"secret", "partition": 0}], **settings)
    with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
        read_all(cluster.bootstrap, topic, 1, **settings)


def test_listings_show_only_what_is_permitted(cluster: SecuredCluster, tool: Tool, name: str) -> None:
    shown, denied, other = f"{name}-shown", f"{name}-denied", f"other-{name}"
    for one in (shown, denied, other):
        cluster.change(f"topic create {one}")
        committer = consumer(cluster.bootstrap, one, **cluster.admin.librdkafka())
        committer.commit(offsets=[TopicPartition(one, 0, 0)], asynchronous=False)
        committer.close()
    login = cluster.enrol(name, SCRAM_512, f"read --topic {name} --group {name} --prefixed")
    cluster.change(f"acl deny {name} all --topic {denied} --group {denied}")
    client = admin_client(cluster, login)

    assert tool("TopicCommand", "--list", login).split() == [shown]
    assert list(client.list_topics(timeout=DEADLINE).topics) == [shown]
    assert [group.group_id for group in client.list_consumer_groups().result(DEADLINE).valid] == [shown]
    # Asking by name does not tell whether a topic exists.
    for hidden in (denied, other, "missing"):
        error = client.list_topics(hidden, timeout=DEADLINE).topics[hidden].error
        assert error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_an_ordinary_user_administers_nothing(cluster: SecuredCluster, tool: Tool, topic: str) -> None:
    login = cluster.enrol(topic, SCRAM_512, f"read,write --topic {topic}")
    client, before = admin_client(cluster, login), cluster.run("acl", "list", topic)
    assert refusal(client.create_topics([NewTopic("new", 1, 3)])["new"]) == "TOPIC_AUTHORIZATION_FAILED"
    assert refusal(client.delete_topics([topic])[topic]) == "TOPIC_AUTHORIZATION_FAILED"
    for main, arguments in [
        ("AclCommand", f"--add --allow-principal User:{topic} --operation All --cluster"),
        ("ConfigCommand", f"--alter --user admin --add-config {SCRAM_512}=[password=changed]"),
        ("ConfigCommand", f"--alter --user {topic} --add-config producer_byte_rate=1000"),
    ]:
        assert "ClusterAuthorizationException" in tool(main, arguments, login, status=1)
    assert cluster.run("acl", "list", topic) == before


def rules_in(listing: str, user: str) -> set[Rule]:
    """Reads what AclCommand lists."""
    rules = set()
    for section in listing.split("Current ACLs for resource")[1:]:
        kind, name, pattern = re.findall(r"resourceType=(\w+), name=(\S+), patternType=(\w+)", section)[0]
        entry = rf"principal=User:{user}, host=(\S+), operation=(\w+), permissionType=(\w+)"
        for host, operation, permission in re.findall(entry, section):
            rules.add(
                (kind.lower(), name, pattern == "PREFIXED", host, operation.lower(), permission == "DENY")
            )
    return rules


def test_acl_command_adds_lists_and_removes_rules(cluster: SecuredCluster, tool: Tool, topic: str) -> None:
    def acls(arguments: str) -> str:
        return tool("AclCommand", arguments)

    def ours() -> set[Rule]:
        return {
            (one["kind"], one["name"], one["prefixed"], one["host"] or "*", one["operation"], one["deny"])
            for one in cluster.ask(BROKERS[0], "acl", "list", user)
        }

    user, prefix = topic, topic[:-2]
    settings = cluster.enrol(user, SCRAM_512).librdkafka()
    producer = f"--allow-principal User:{user} --producer --topic {topic}"
    denial = f"--deny-principal User:{user} --deny-host 127.0.0.1 --operation Write --topic {topic}"
    writes = {("topic", topic, False, "*", one, False) for one in ("write", "describe", "create")}
    reads = {("topic", prefix, True, "*", one, False) for one in ("read", "describe")}
    reads |= {("group", prefix, True, "*", "read", False)}

    acls(f"--add {producer}")
    resources = f"--topic {prefix} --group {prefix} --resource-pattern-type prefixed"
    acls(f"--add --allow-principal User:{user} --consumer {resources}")
    assert ours() == writes | reads
    send(cluster.bootstrap, topic, [b"first"], enable_idempotence=True, **settings)

    acls(f"--add {denial}")
    cluster.change(f"acl allow {user} describe --cluster")
    denied = {("topic", topic, False, "127.0.0.1", "write", True)}
    describes = {("cluster", "kafka-cluster", False, "*", "describe", False)}
    assert rules_in(acls("--list"), user) == ours() == writes | reads | denied | describes
    matching = rules_in(acls(f"--list --topic {topic} --resource-pattern-type match"), user)
    assert matching == {rule for rule in ours() if rule[0] == "topic"}
    with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
        send(cluster.bootstrap, topic, [b"denied"], **settings)

    acls(f"--remove --force {denial}")
    send(cluster.bootstrap, topic, [b"second"], **settings)
    acls(f"--remove --force {producer}")
    assert ours() == reads | describes
    with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
        send(cluster.bootstrap, topic, [b"removed"], **settings)
    assert stored(cluster, topic) == ["first", "second"]


def test_acl_command_gives_rights_to_a_group_of_users(
    cluster: SecuredCluster, tool: Tool, topic: str
) -> None:
    settings, team = cluster.enrol(topic, SCRAM_512).librdkafka(), f"Group:{topic}"
    cluster.change(f"user alter {topic} --join {topic}")
    rule = f"--allow-principal {team} --operation Write --topic {topic}"

    tool("AclCommand", f"--add {rule}")
    listing = tool("AclCommand", f"--list --principal {team}")
    assert f"principal={team}, host=*, operation=WRITE, permissionType=ALLOW" in listing
    send(cluster.bootstrap, topic, [b"allowed"], **settings)

    tool("AclCommand", f"--remove --force {rule}")
    with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
        send(cluster.bootstrap, topic, [b"removed"], **settings)


def listed_user(cluster: SecuredCluster, name: str) -> dict[str, Any]:
    return next(user for user in cluster.ask(BROKERS[0], "user", "list")["users"] if user["name"] == name)


def test_config_command_adds_describes_and_deletes_passwords(
    cluster: SecuredCluster, tool: Tool, topic: str
) -> None:
    def configs(arguments: str) -> str:
        return tool("ConfigCommand", f"--entity-type users --entity-name {topic} {arguments}")

    logins = {method: Login(cluster.certs, topic, method) for method in (SCRAM_256, SCRAM_512, PLAIN)}
    cluster.change(f"acl allow {topic} write --topic {topic}")
    configs(f"--alter --add-config {SCRAM_256}=[iterations=8192,password={PASSWORD}]")
    configs(f"--alter --add-config {SCRAM_512}=[password={PASSWORD}]")
    shown = re.findall(r"(SCRAM-SHA-\d+)=iterations=(\d+)", configs("--describe"))
    assert dict(shown) == {SCRAM_256: "8192", SCRAM_512: "4096"}
    for method, login in logins.items():
        send(cluster.bootstrap, topic, [method.encode()], **login.librdkafka())

    configs(f"--alter --delete-config {SCRAM_256}")
    assert listed_user(cluster, topic)["mechanisms"] == [SCRAM_512]
    assert WRONG_LOGIN in failure_to_produce(cluster, "librdkafka", logins[SCRAM_256], topic)
    send(cluster.bootstrap, topic, [b"still"], **logins[SCRAM_512].librdkafka())

    configs(f"--alter --delete-config {SCRAM_512}")
    assert "SCRAM" not in configs("--describe")
    assert WRONG_LOGIN in failure_to_produce(cluster, "librdkafka", logins[PLAIN], topic)
    assert stored(cluster, topic) == sorted([*logins, "still"])


def test_config_command_sets_describes_and_deletes_quotas(
    cluster: SecuredCluster, tool: Tool, name: str
) -> None:
    def configs(arguments: str) -> dict[str, float]:
        text = tool("ConfigCommand", f"--entity-type users {arguments}")
        return {rate: float(value) for rate, value in re.findall(r"(\w+)_byte_rate=([\d.E]+)", text)}

    cluster.enrol(name, SCRAM_512)
    configs(f"--alter --entity-name {name} --add-config producer_byte_rate=1000,consumer_byte_rate=2000")
    assert configs(f"--describe --entity-name {name}") == {"producer": 1000, "consumer": 2000}
    configs(f"--alter --entity-name {name} --delete-config producer_byte_rate")
    assert listed_user(cluster, name)["quota"] == {"produce": None, "fetch": 2000}

    configs("--alter --entity-default --add-config producer_byte_rate=1000000000")
    assert configs("--describe --entity-default") == {"producer": 1e9}
    configs("--alter --entity-default --delete-config producer_byte_rate")
    assert cluster.ask(BROKERS[0], "user", "list")["default_quota"] == {"produce": None, "fetch": None}


@pytest.mark.parametrize(
    ("entity", "setting", "tenant", "rate"),
    [
        ("--client app", "producer_byte_rate", (None, "app", None), "produce"),
        ("--user ann --client app", "consumer_byte_rate", ("ann", "app", None), "fetch"),
        ("--ip 127.0.0.9", "connection_creation_rate", (None, None, "127.0.0.9"), "connections"),
    ],
)
def test_config_command_keeps_quotas_of_client_ids_and_addresses(
    cluster: SecuredCluster, tool: Tool, entity: str, setting: str, tenant: tuple[str | None, ...], rate: str
) -> None:
    def ours() -> list[int]:
        quotas = cluster.ask(BROKERS[0], "quota", "list")
        return [one[rate] for one in quotas if (one["user"], one["client_id"], one["address"]) == tenant]

    tool("ConfigCommand", f"{entity} --alter --add-config {setting}=5000")
    assert ours() == [5000]
    assert f"{setting}=5000" in tool("ConfigCommand", f"{entity} --describe")
    tool("ConfigCommand", f"{entity} --alter --delete-config {setting}")
    assert ours() == []


def test_a_client_over_its_quota_is_told_to_pause_and_loses_nothing(
    cluster: SecuredCluster, name: str
) -> None:
    settings = cluster.enrol(
        name, SCRAM_512, f"read,write --topic {name}", "read --group unused"
    ).librdkafka()
    cluster.change(
        f"topic create {name} --partitions 1", f"user quota {name} --produce 100KiB --fetch 100KiB"
    )
    # Four seconds' worth, in batches of which each is more than the second's worth that may come at once.
    sent = [value * 100 for value in numbered(700)]
    pauses: list[ThrottleEvent] = []
    watched = {"throttle_cb": pauses.append, **settings}

    batching = {"batch_size": 150_000, "linger_ms": 100, "enable_idempotence": True}
    assert len(send(cluster.bootstrap, name, sent, **batching, **watched)) == len(sent)
    assert any(pause.throttle_time > 0 for pause in pauses)

    pauses.clear()
    assert values(read_all(cluster.bootstrap, name, 1, max_partition_fetch_bytes=150_000, **watched)) == sent
    assert any(pause.throttle_time > 0 for pause in pauses)


def test_a_java_consumer_logs_in_again_when_its_password_is_set_again(
    cluster: SecuredCluster, spawn: Spawn, topic: str
) -> None:
    login = cluster.enrol(topic, SCRAM_512, f"read --topic {topic}", f"read --group {topic}")
    member = spawn(*consuming(cluster, "java", login, topic))
    cluster.run("produce", topic, stdin="before\n")
    until(member.lines)
    cluster.change(f"user alter {topic} --new-password-file {cluster.password_file}")
    cluster.run("produce", topic, stdin="after\n")
    until(lambda: any(line.endswith("after") for line in member.lines()))
    member.finish()
