"""The little of NATS's text protocol that publishing to JetStream needs."""

import json
import secrets
import socket
from typing import Any, Self

from wire import PATIENCE_S, Address, Refused


class Connection:
    """Is subscribed to every subject under its inbox, where the replies come."""

    def __init__(self, address: Address, timeout: float = PATIENCE_S) -> None:
        self.socket = socket.create_connection(address, timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader, self.inbox = self.socket.makefile("rb"), b"_I." + secrets.token_hex(4).encode()
        self.reader.readline()
        self.send(b'CONNECT {"verbose":false,"pedantic":false}\r\nSUB %s.> 1\r\n' % self.inbox)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, frames: bytes) -> None:
        self.socket.sendall(frames)

    def publication(self, subject: str, payload: bytes, reply: bytes = b"r") -> bytes:
        return b"PUB %s %s.%s %d\r\n%s\r\n" % (subject.encode(), self.inbox, reply, len(payload), payload)

    def receive(self) -> bytes:
        """The next reply, which must not be an error."""
        while not (line := self.reader.readline()).startswith(b"MSG"):
            if not line:
                raise ConnectionResetError("the server closed the connection")
            if line.startswith(b"-ERR"):
                raise Refused(line.decode())
            if line.startswith(b"PING"):
                self.send(b"PONG\r\n")
        reply = self.reader.read(int(line.rpartition(b" ")[2]) + 2)
        if b'"error"' in reply or b'"seq"' not in reply and b"io.nats.jetstream.api" not in reply:
            raise Refused(f"NATS answered {reply.decode()}")
        return reply

    def ask(self, call: str, body: object = None) -> Any:
        """Calls JetStream's API."""
        self.send(self.publication(f"$JS.API.{call}", json.dumps(body).encode() if body else b""))
        return json.loads(self.receive())
