"""A cluster with TLS and authentication, and the settings with which Kafka clients log in to it."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from clients import until
from cluster import BROKERS, CONTROLLER, Cluster, free_addresses
from processes import RAFTLINE, run

PLAIN, SCRAM_256, SCRAM_512, CERTIFICATE = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"
PASSWORD = "open-sesame"


@dataclass(frozen=True)
class Login:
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

    def __init__(self, folder: Path, controllers: tuple[int, ...] = (CONTROLLER,)) -> None:
        super().__init__(folder, controllers)
        self.certs, self.password_file = folder / "certs", folder / "password"
        self.password_file.write_text(PASSWORD)
        self.admin = Login(self.certs, "admin")
        free = free_addresses(len(self.addresses) + len(BROKERS))
        spare = [address for address in free if address not in self.addresses.values()]
        self.without_tls = dict(zip(BROKERS, spare, strict=False))
        for node in self.addresses:
            run(RAFTLINE, "cert", "node", node, "--host", "127.0.0.1,localhost", "--dir", self.certs)

    def node_flags(self, node: int) -> list[object]:
        own = ["--tls-cert", self.certs / f"{node}.pem", "--tls-key", self.certs / f"{node}.key"]
        role = ["--admin-password-file", str(self.password_file)]
        if node in BROKERS:
            role = ["--listener", f"inside={self.without_tls[node]}", "--plaintext", "inside"]
        return [*own, "--tls-ca", self.certs / "ca.pem", *role]

    def client_flags(self) -> list[str]:
        login = ["--user", self.admin.name, "--password-file", str(self.password_file)]
        return [*login, "--tls-ca", f"{self.certs}/ca.pem"]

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
        until(lambda: all(self.ask(broker, "acl", "list", mark) for broker in BROKERS))
