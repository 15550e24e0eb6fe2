"""raftline with TLS on every connection, and a client that logs in as an ordinary user."""

import contextlib
import secrets
import ssl
from typing import Self

import wire
from clusters import Node, Raftline, wait_for
from raftline_testing.addresses import HOST, serves
from raftline_testing.cli import Cli
from raftline_testing.secured import Login, certify_node, login_flags, tls_flags
from topics import PREFIX
from wire import PATIENCE_S, Address, Connection

ADMIN, USER = "admin", "load"
RIGHTS = f"create,delete,read,write --topic {PREFIX} --group {PREFIX} --prefixed"


class Secured(Raftline):
    name = "raftline with TLS"

    def prepare(self) -> None:
        self.certs = self.folder / "certs"
        for node in self.nodes:
            certify_node(self.binary, self.certs, node.id, [HOST])
        self.tls = ssl.create_default_context(cafile=self.certs / "ca.pem")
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
        def as_admin(broker: Node) -> Cli:
            return Cli(self.binary, broker.contact, self.login(ADMIN), PATIENCE_S)

        def knows_rights(broker: Node) -> bool:
            return bool(as_admin(broker).ask("acl", "list", USER))

        wait_for("the brokers to be ready", lambda: all(map(is_ready, self.brokers)))
        as_admin(self.brokers[0]).run("user", "create", USER, "--new-password-file", str(self.folder / USER))
        as_admin(self.brokers[0]).run("acl", "allow", USER, *RIGHTS.split())
        wait_for("the user's rights", lambda: all(map(knows_rights, self.brokers)))

    def command(self, node: Node) -> list[str]:
        flags = tls_flags(self.certs, node.id)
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
        return login_flags(self.certs, user, self.folder / user)

    def client_flags(self) -> list[str]:
        return self.login(USER)

    def java_flags(self) -> list[str]:
        settings = Login(self.certs, USER, wire.MECHANISM, self.passwords[USER]).java()
        file = self.folder / "client.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return [*super().java_flags(), "--command-config", str(file)]


def is_ready(node: Node) -> bool:
    """This one question is answered without TLS."""
    return serves(node.contact, "/readyz", PATIENCE_S)
