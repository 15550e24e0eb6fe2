"""Kafka's clients and the Rust client log in with the tokens of an OpenID Connect provider."""

import json
import re
import time
from collections.abc import Iterator

import pytest

from processes import CLIENTS, JAVA
from raftline_testing.cli import RAFTLINE, Cli
from raftline_testing.processes import Process, Spawn
from raftline_testing.provider import SECRET, Provider, TokenCluster
from raftline_testing.waiting import until

LIBRARIES = ("java", "librdkafka", "franz-go", "rust")
LIFETIME_S, PAUSE_S = 10, 0.05
TEAM = "payments"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[TokenCluster]:
    folder = tmp_path_factory.mktemp("tokens")
    with (
        Provider(folder, LIFETIME_S, [TEAM]) as provider,
        TokenCluster(folder, provider).started() as cluster,
    ):
        yield cluster


def java_settings(cluster: TokenCluster, client_id: str) -> dict[str, str]:
    package = "org.apache.kafka.common.security.oauthbearer"
    return {
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": f"{cluster.certs}/ca.pem",
        "sasl.jaas.config": f"{package}.OAuthBearerLoginModule required;",
        "sasl.login.callback.handler.class": f"{package}.OAuthBearerLoginCallbackHandler",
        "sasl.oauthbearer.client.credentials.client.id": client_id,
        "sasl.oauthbearer.client.credentials.client.secret": SECRET,
        # The defaults are minutes, and Java warns that they do not fit into a token's life.
        "sasl.login.refresh.min.period.seconds": "0",
        "sasl.login.refresh.buffer.seconds": "0",
    }


def librdkafka_settings(cluster: TokenCluster, client_id: str) -> dict[str, str]:
    return {
        "ssl.ca.location": f"{cluster.certs}/ca.pem",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.client.id": client_id,
        "sasl.oauthbearer.client.secret": SECRET,
    }


def command(cluster: TokenCluster, library: str, role: str) -> list[object]:
    """The topic and the group are named after the library, and the OAuth client is LIBRARY-ROLE."""
    client_id, endpoint = f"{library}-{role}", cluster.provider.token_endpoint
    if library == "rust":
        reading = ["--group", library, "--from-beginning"] if role == "consume" else []
        cli = Cli(RAFTLINE, cluster.bootstrap, cluster.token_flags(client_id))
        return [*cli.command(role, library, *reading)]
    program, settings = CLIENTS[library], librdkafka_settings(cluster, client_id)
    if library == "java":
        program = [*JAVA, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={endpoint}", "Client"]
        settings = java_settings(cluster, client_id)
    settings |= {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": endpoint,
    }
    arguments = [role, cluster.bootstrap, library, library if role == "consume" else "gzip"]
    return [*program, *arguments, *(f"{name}={value}" for name, value in settings.items())]


def complaints(process: Process) -> list[str]:
    """All that a client has logged, except franz-go's account of its ordinary work and of its own stop."""
    lines = [line for line in process.logged().splitlines() if not line.endswith("context canceled")]
    return [line for line in lines if not line.startswith("[INFO]") or re.search("EOF|err: (?!<nil>)", line)]


def test_each_library_works_through_token_lifetimes_and_key_rotations_with_no_error(
    cluster: TokenCluster, spawn: Spawn
) -> None:
    provider, sent = cluster.provider, list[str]()
    for library in LIBRARIES:
        cluster.run("topic", "create", library, "--partitions=3", "--replicas=3")
    cluster.change(f"acl allow Group:{TEAM} read,write --topic *", f"acl allow Group:{TEAM} read --group *")
    producers = {library: spawn(*command(cluster, library, "produce")) for library in LIBRARIES}
    members = {library: spawn(*command(cluster, library, "consume")) for library in LIBRARIES}

    def write_for(seconds: float) -> None:
        """Tokens expire by the clock, so the load lasts for a time. Every member must then have all of it."""
        end = time.monotonic() + seconds
        while not sent or time.monotonic() < end:
            sent.append(f"{len(sent):05}")
            for producer in producers.values():
                assert not producer.has_exited(), producer.tail()
                producer.write(sent[-1:])
            time.sleep(PAUSE_S)
        until(lambda: all(len(member.lines()) >= len(sent) for member in members.values()))

    write_for(0)
    write_for(LIFETIME_S)
    provider.rotate_key()
    write_for(LIFETIME_S)
    # The first key's tokens have expired. A third key makes the brokers fetch the set that lacks the first.
    provider.remove_old_keys()
    provider.rotate_key()
    write_for(LIFETIME_S + 2)

    for library in LIBRARIES:
        producers[library].finish()
        (members[library].stop if library == "rust" else members[library].finish)()
    for library in LIBRARIES:
        assert sorted(line.split()[-1] for line in members[library].lines()) == sent, library
        assert complaints(producers[library]) + complaints(members[library]) == [], library

    client_ids = {f"{library}-{role}" for library in LIBRARIES for role in ("produce", "consume")}
    for client_id in client_ids:
        assert set(provider.keys_used_for(client_id)) == {1, 2, 3}, client_id
    events = [json.loads(line) for line in cluster.run("audit", "--json").splitlines()]
    assert {event["user"] for event in events if event["action"] == "log in with a token"} == client_ids
    assert [event for event in events if event["outcome"] == "refused"] == []
