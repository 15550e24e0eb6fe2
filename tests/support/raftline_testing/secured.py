"""A cluster with TLS and authentication, its certificates, and the settings with which clients log in."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .addresses import HOST, free_addresses
from .cli import RAFTLINE
from .cluster import BROKERS, CONTROLLER, Cluster
from .processes import run
from .waiting import until

PLAIN, SCRAM_256, SCRAM_512, CERTIFICATE = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"
PASSWORD = "open-sesame"


def certify_node(binary: str | Path, certs: Path, name: object, hosts: Iterable[str], *flags: str) -> None:
    """Writes NAME.pem and NAME.key in `certs`, and an authority if there is none."""
    run(binary, "cert", "node", name, "--host", ",".join(hosts), "--dir", certs, *flags)


def tls_flags(certs: Path, name: object) -> list[str]:
    """For a node that shows the certificate NAME.pem."""
    own = ["--tls-cert", f"{certs}/{name}.pem", "--tls-key", f"{certs}/{name}.key"]
    return [*own, "--tls-ca", f"{certs}/ca.pem"]


def login_flags(certs: Path, user: str, password_file: Path) -> list[str]:
    """For raftline's command line."""
    return ["--user", user, "--password-file", str(password_file), "--tls-ca", f"{certs}/ca.pem"]


@dataclass(frozen=True)
class Login:
    """A user, as Kafka's clients are told of it."""

    certs: Path
    name: str
    method: str = SCRAM_512
    password: str = PASSWORD

    @property
    def user(self) -> str:
        """As rules name it."""
        return f"CN={self.name}" if self.method == CERTIFICATE else self.name

    def librdkafka(self) -> dict[str, str]:
        trust = {"ssl.ca.location": f"{self.certs}/ca.pem"}
        if self.method == CERTIFICATE:
            return trust | {
                "security.protocol": "SSL",
                "ssl.certificate.location": f"{self.certs}/{self.name}.pem",
                "ssl.key.location": f"{self.certs}/{self.name}.key",
            }
        return trust | {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": self.method,
            "sasl.username": self.name,
            "sasl.password": self.password,
        }

    def java(self) -> dict[str, str]:
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": f"{self.certs}/ca.pem"}
        if self.method == CERTIFICATE:
            # Java wants the key and the certificate in one file.
            store = self.certs / f"{self.name}.store"
            store.write_text("".join(store.with_suffix(part).read_text() for part in (".key", ".pem")))
            own = {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(store)}
            return trust | own | {"security.protocol": "SSL"}
        module = "plain.PlainLoginModule" if self.method == PLAIN else "scram.ScramLoginModule"
        secret = f'username="{self.name}" password="{self.password}"'
        return trust | {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": self.method,
            "sasl.jaas.config": f"org.apache.kafka.common.security.{module} required {secret};",
        }

    def arguments(self, client: str) -> list[str]:
        settings = self.java() if client == "java" else self.librdkafka()
        return [f"{name}={value}" for name, value in settings.items()]


class SecuredCluster(Cluster):
    """Its commands run as the administrator. Each broker also has a listener without TLS."""

    def __init__(
        self, folder: Path, controllers: tuple[int, ...] = (CONTROLLER,), brokers: tuple[int, ...] = BROKERS
    ) -> None:
        super().__init__(folder, controllers, brokers)
        self.certs, self.password_file = folder / "certs", folder / "password"
        self.password_file.write_text(PASSWORD)
        self.admin = Login(self.certs, "admin")
        self.without_tls = dict(zip(brokers, free_addresses(len(brokers), self.ports), strict=True))
        for node in self.addresses:
            certify_node(RAFTLINE, self.certs, node, [HOST, "localhost"])

    def node_flags(self, node: int) -> list[str]:
        role = ["--admin-password-file", str(self.password_file)]
        if node in self.brokers:
            role = ["--listener", f"inside={self.without_tls[node]}", "--plaintext", "inside"]
        return [*super().node_flags(node), *tls_flags(self.certs, node), *role]

    def client_flags(self) -> list[str]:
        return login_flags(self.certs, self.admin.name, self.password_file)

    def enrol(self, name: str, method: str, *rights: str) -> Login:
        """A new user. Each of its rights is written as for `acl allow`, like "read --topic orders"."""
        login = Login(self.certs, name, method)
        if method == CERTIFICATE:
            run(RAFTLINE, "cert", "user", name, "--dir", self.certs)
        else:
            self.run("user", "create", name, "--new-password-file", str(self.password_file))
        self.change(*(f"acl allow {login.user} {right}" for right in rights))
        return login

    def change(self, *commands: str) -> None:
        """Runs each command, split at spaces, and waits until every broker has its effect."""
        for command in commands:
            self.run(*command.split())
        self.agree()

    def agree(self) -> None:
        """A change is acknowledged before every broker has it. One that has a later change has it too."""
        mark = uuid.uuid4().hex
        self.run("acl", "allow", mark, "describe", "--group", mark)
        until(lambda: all(self.ask(broker, "acl", "list", mark) for broker in self.brokers))
