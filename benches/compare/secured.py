"""Either system with TLS on every connection, and a client that logs in as an ordinary user with ACLs."""

import contextlib
import secrets
import ssl
from pathlib import Path

import wire
from clusters import PORTS, Java, Kafka, Node, Raftline, wait_for
from raftline_testing.addresses import HOST, free_port, serves
from raftline_testing.cli import Cli
from raftline_testing.secured import Login, certify_node, login_flags, tls_flags
from topics import PREFIX
from wire import MECHANISM, PATIENCE_S, Address, Connection

ADMIN, USER = "admin", "load"
RIGHTS = f"create,delete,read,write --topic {PREFIX} --group {PREFIX} --prefixed"


class Credentials:
    """A certificate for each node, made by a raftline binary, and the users' passwords."""

    def __init__(self, folder: Path, binary: str | Path, nodes: list[Node]) -> None:
        self.certs = folder / "certs"
        for node in nodes:
            certify_node(binary, self.certs, node.id, [HOST])
        self.tls = ssl.create_default_context(cafile=self.certs / "ca.pem")
        self.passwords = {user: secrets.token_hex() for user in (ADMIN, USER)}

    def connect(self, address: Address, user: str = USER) -> Connection:
        with contextlib.ExitStack() as unless_logged_in:
            connection = unless_logged_in.enter_context(Connection(address, self.tls))
            wire.log_in(connection, user, self.passwords[user])
            unless_logged_in.pop_all()
        return connection

    def java_settings(self) -> dict[str, str]:
        return Login(self.certs, USER, MECHANISM, self.passwords[USER]).java()


class Secured(Raftline):
    name = "raftline with TLS"

    def prepare(self) -> None:
        self.credentials = Credentials(self.folder, self.binary, self.nodes)
        for user, password in self.credentials.passwords.items():
            (self.folder / user).write_text(password)

    def enrol(self) -> None:
        def as_admin(broker: Node) -> Cli:
            return Cli(self.binary, broker.contact, self.login(ADMIN), PATIENCE_S)

        def knows_rights(broker: Node) -> bool:
            return bool(as_admin(broker).ask("acl", "list", USER))

        wait_for("the brokers to be ready", lambda: all(map(is_ready, self.brokers)))
        as_admin(self.brokers[0]).run("user", "create", USER, "--new-password-file", str(self.folder / USER))
        as_admin(self.brokers[0]).run("acl", "allow", USER, *RIGHTS.split())
        wait_for("the user's rights", lambda: all(map(knows_rights, self.brokers)))

    def command(self, node: Node) -> list[str]:
        flags = tls_flags(self.credentials.certs, node.id)
        if node.role == "controller":
            flags += ["--admin-password-file", str(self.folder / ADMIN)]
        return [*super().command(node), *flags]

    def connect(self, address: Address) -> Connection:
        return self.credentials.connect(address)

    def login(self, user: str) -> list[str]:
        return login_flags(self.credentials.certs, user, self.folder / user)

    def client_flags(self) -> list[str]:
        return self.login(USER)

    def java_settings(self) -> dict[str, str]:
        return super().java_settings() | self.credentials.java_settings()


class SecuredKafka(Kafka):
    """As in raftline, nodes know each other by their certificates, and clients log in by SCRAM."""

    name = "Kafka with TLS"

    def __init__(self, parent: Path, java: Java, certifier: Path) -> None:
        super().__init__(parent, java)
        self.certifier = certifier

    def prepare(self) -> None:
        self.credentials = Credentials(self.folder, self.certifier, self.nodes)
        self.replication_ports = {broker.id: free_port(PORTS) for broker in self.brokers}
        for node in self.nodes:
            store = self.key_store(node)
            store.write_text("".join(store.with_suffix(part).read_text() for part in (".key", ".pem")))
        super().prepare()

    def key_store(self, node: Node) -> Path:
        """Java wants the key and the certificate in one file."""
        return self.credentials.certs / f"{node.id}.store"

    def settings(self, node: Node) -> dict[str, object]:
        settings = super().settings(node) | {
            "listener.security.protocol.map": "CONTROLLER:SSL,REPLICATION:SSL,CLIENT:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.key_store(node),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.credentials.certs / "ca.pem",
            "listener.name.controller.ssl.client.auth": "required",
            "listener.name.replication.ssl.client.auth": "required",
            # Only nodes have certificates.
            "ssl.principal.mapping.rules": "RULE:^.*$/node/",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:node;User:{ADMIN}",
        }
        if node.role == "controller":
            return settings
        module = "org.apache.kafka.common.security.scram.ScramLoginModule"
        return settings | {
            "listeners": f"CLIENT://{node.contact},REPLICATION://{HOST}:{self.replication_ports[node.id]}",
            "inter.broker.listener.name": "REPLICATION",
            "sasl.enabled.mechanisms": MECHANISM,
            f"listener.name.client.{MECHANISM.lower()}.sasl.jaas.config": f"{module} required;",
        }

    def format_flags(self) -> list[str]:
        users = self.credentials.passwords.items()
        return [f"--add-scram={MECHANISM}=[name={user},password={password}]" for user, password in users]

    def enrol(self) -> None:
        def admits_admin(broker: Node) -> bool:
            with contextlib.suppress(OSError, wire.Refused), self.credentials.connect(broker.address, ADMIN):
                return True
            return False

        wait_for("the brokers to be ready", lambda: all(map(admits_admin, self.brokers)))
        with self.credentials.connect(self.brokers[0].address, ADMIN) as connection:
            wire.allow_prefix(connection, USER, PREFIX)

    def connect(self, address: Address) -> Connection:
        return self.credentials.connect(address)

    def java_settings(self) -> dict[str, str]:
        return super().java_settings() | self.credentials.java_settings()


def is_ready(node: Node) -> bool:
    """This one question is answered without TLS."""
    return serves(node.contact, "/readyz", PATIENCE_S)
