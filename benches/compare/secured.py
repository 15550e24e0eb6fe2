"""raftline with TLS on every connection, and a client that logs in as an ordinary user."""

import contextlib
import http.client
import json
import secrets
import ssl
from typing import Self

import wire
from clusters import HOST, Node, Raftline, output
from machine import wait_for
from topics import PREFIX
from wire import PATIENCE_S, Address, Connection

ADMIN, USER = "admin", "load"
RIGHTS = f"create,delete,read,write --topic {PREFIX} --group {PREFIX} --prefixed"


class Secured(Raftline):
    name = "raftline with TLS"

    def prepare(self) -> None:
        self.certs = self.folder / "certs"
        self.authority = str(self.certs / "ca.pem")
        for node in self.nodes:
            output([self.binary, "cert", "node", str(node.id), "--host", HOST, "--dir", str(self.certs)])
        self.tls = ssl.create_default_context(cafile=self.authority)
        self.passwords = {user: secrets.token_hex() for user in (ADMIN, USER)}
        for user, password in self.passwords.items():
            (self.folder / user).write_text(password)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as unless_enrolled:
            super().__enter__()
            unless_enrolled.push(self)
            self.enrol()
            unless_enrolled.pop_all()
        return self

    def enrol(self) -> None:
        def as_admin(broker: Node, *arguments: str) -> str:
            return output([self.binary, *arguments, *self.login(ADMIN), "--bootstrap", broker.contact])

        def knows_rights(broker: Node) -> bool:
            return bool(json.loads(as_admin(broker, "acl", "list", USER, "--json")))

        wait_for("the brokers to be ready", lambda: all(map(is_ready, self.brokers)) or None, PATIENCE_S)
        as_admin(self.brokers[0], "user", "create", USER, "--new-password-file", str(self.folder / USER))
        as_admin(self.brokers[0], "acl", "allow", USER, *RIGHTS.split())
        wait_for("the user's rights", lambda: all(map(knows_rights, self.brokers)) or None, PATIENCE_S)

    def command(self, node: Node) -> list[str]:
        own = self.certs / str(node.id)
        flags = ["--tls-cert", f"{own}.pem", "--tls-key", f"{own}.key", "--tls-ca", self.authority]
        if node.role == "controller":
            flags += ["--admin-password-file", str(self.folder / ADMIN)]
        return [*super().command(node), *flags]

    def connect(self, address: Address) -> Connection:
        with contextlib.ExitStack() as unless_logged_in:
            connection = unless_logged_in.enter_context(Connection(address, self.tls))
            wire.log_in(connection, USER, self.passwords[USER])
            unless_logged_in.pop_all()
        return connection

    def login(self, user: str) -> list[str]:
        return ["--user", user, "--password-file", str(self.folder / user), "--tls-ca", self.authority]

    def client_flags(self) -> list[str]:
        return [*super().client_flags(), *self.login(USER)]

    def java_flags(self) -> list[str]:
        module = "org.apache.kafka.common.security.scram.ScramLoginModule"
        settings = {
            "security.protocol": "SASL_SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority,
            "sasl.mechanism": wire.MECHANISM,
            "sasl.jaas.config": f'{module} required username="{USER}" password="{self.passwords[USER]}";',
        }
        file = self.folder / "client.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return [*super().java_flags(), "--command-config", str(file)]


def is_ready(node: Node) -> bool:
    """This one question is answered without TLS."""
    probe = http.client.HTTPConnection(*node.address, timeout=PATIENCE_S)
    with contextlib.suppress(OSError), contextlib.closing(probe):
        probe.request("GET", "/readyz")
        return probe.getresponse().status == http.HTTPStatus.OK
    return False
