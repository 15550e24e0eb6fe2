"""The few Kafka requests that the load needs, in versions that both systems serve.

A request is built once and sent many times, so the client leaves nearly all the CPU to the servers.
"""

import base64
import hashlib
import hmac
import secrets
import socket
import ssl
import struct
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

Address = tuple[str, int]

PRODUCE, FETCH, METADATA, CREATE_TOPICS, DELETE_TOPICS = (0, 7), (1, 10), (3, 4), (19, 4), (20, 3)
SASL_HANDSHAKE, SASL_AUTHENTICATE = (17, 1), (36, 1)
MECHANISM = "SCRAM-SHA-512"
TOPIC_EXISTS = 36
# A timeout, no leader, too few brokers, no controller: a cluster that is starting or failing over.
NOT_YET = {7, 5, 6, 38, 41}
PATIENCE_S = 300
FETCH_BYTES = 1 << 20


class Refused(Exception):
    """A broker answered with an error code."""


def request(api: tuple[int, int], body: bytes) -> bytes:
    """Responses come in order, so every request has the same correlation id."""
    head = struct.pack(">hhi", *api, 0) + string("compare")
    return struct.pack(">i", len(head) + len(body)) + head + body


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def array(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return struct.pack(">i", len(listed)) + b"".join(listed)


class Response:
    """Reads fields from a connection's buffer. It is valid until the next response."""

    def __init__(self, data: memoryview) -> None:
        self.data, self.at = data, 0

    def fields(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(">" + layout, self.data, self.at)
        self.at += struct.calcsize(">" + layout)
        return values

    def take(self, size: int) -> memoryview:
        self.at += size
        return self.data[self.at - size : self.at]

    def count(self) -> int:
        return max(int(self.fields("i")[0]), 0)

    def string(self) -> str:
        return str(self.take(max(self.fields("h")[0], 0)), "utf-8")


class Connection:
    def __init__(self, address: Address, tls: ssl.SSLContext | None = None) -> None:
        self.socket = socket.create_connection(address, PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=address[0])
        self.buffer = memoryview(bytearray(1024))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def send(self, frame: bytes) -> None:
        self.socket.sendall(frame)

    def receive(self) -> Response:
        (size,) = struct.unpack_from(">i", self._read(8))
        return Response(self._read(size - 4))

    def call(self, frame: bytes) -> Response:
        self.send(frame)
        return self.receive()

    def _read(self, size: int) -> memoryview:
        if size > len(self.buffer):
            self.buffer = memoryview(bytearray(2 * size))
        filled = 0
        while filled < size:
            count = self.socket.recv_into(self.buffer[filled:size])
            if count == 0:
                raise ConnectionResetError("the broker closed the connection")
            filled += count
        return self.buffer[:size]


def log_in(connection: Connection, user: str, password: str) -> None:
    """SCRAM, as in RFC 5802."""

    def exchange(message: str) -> str:
        response = connection.call(
            request(SASL_AUTHENTICATE, struct.pack(">i", len(message)) + message.encode())
        )
        (code,), why = response.fields("h"), response.string()
        if code:
            raise Refused(f"cannot log in as {user}: error code {code}: {why}")
        return str(response.take(response.count()), "ascii")

    def sign(key: bytes, text: str) -> bytes:
        return hmac.digest(key, text.encode(), "sha512")

    if code := connection.call(request(SASL_HANDSHAKE, string(MECHANISM))).fields("h")[0]:
        raise Refused(f"cannot log in with {MECHANISM}: error code {code}")
    first = f"n={user},r={secrets.token_hex()}"
    challenge = exchange(f"n,,{first}")
    nonce, salt, iterations = (field[2:] for field in challenge.split(","))
    salted = hashlib.pbkdf2_hmac("sha512", password.encode(), base64.b64decode(salt), int(iterations))
    key, last = sign(salted, "Client Key"), f"c=biws,r={nonce}"
    whole = f"{first},{challenge},{last}"
    proof = bytes(a ^ b for a, b in zip(key, sign(hashlib.sha512(key).digest(), whole), strict=True))
    signature = exchange(f"{last},p={base64.b64encode(proof).decode()}")
    if base64.b64decode(signature[2:]) != sign(sign(salted, "Server Key"), whole):
        raise Refused(f"the broker does not know the password of {user}")


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


def varint(number: int) -> bytes:
    rest, out = number << 1 ^ number >> 63, bytearray()
    while rest > 0x7F:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*out, rest])


def batch(values: Sequence[bytes]) -> bytes:
    """A v2 batch with no keys and no producer id, so that it can be stored again and again."""
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, len(values) - 1, now, now, -1, -1, -1, len(values))
    for index, value in enumerate(values):
        record = b"\0\0" + varint(index) + varint(-1) + varint(len(value)) + value + b"\0"
        checked += varint(len(record)) + record
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def produce(topic: str, partitions: Iterable[int], records: bytes) -> bytes:
    """With acks=all."""
    rows = array(struct.pack(">ii", partition, len(records)) + records for partition in partitions)
    return request(PRODUCE, struct.pack(">hhi", -1, -1, 30_000) + array([string(topic) + rows]))


def refused_partitions(response: Response) -> dict[int, int]:
    """The error code of each partition that a Produce response refuses."""
    response.count(), response.string()
    rows = struct.iter_unpack(">ih24x", response.take(30 * response.count()))
    return {partition: code for partition, code in rows if code}


def check_produced(response: Response) -> None:
    if refused := refused_partitions(response):
        raise Refused(f"a write failed with error codes {sorted(set(refused.values()))}")


@dataclass
class Fetched:
    next_offset: int
    end_offset: int


def fetch(connection: Connection, topic: str, partition: int, offset: int) -> Fetched:
    row = struct.pack(">iiqqi", partition, -1, offset, -1, FETCH_BYTES)
    head = struct.pack(">iiiibii", -1, 0, 1, FETCH_BYTES, 0, 0, -1)
    response = connection.call(request(FETCH, head + array([string(topic) + array([row])]) + array([])))
    response.fields("ihii"), response.string()
    code, end_offset = response.fields("8xhq20x")
    if code:
        raise Refused(f"a read of {topic}/{partition} failed with error code {code}")
    records, at = response.take(response.count()), 0
    # Kafka ends a full response with part of a batch.
    while at + 27 <= len(records):
        base_offset, length, last_delta = struct.unpack_from(">qi11xi", records, at)
        at += 12 + length
        if at <= len(records):
            offset = base_offset + last_delta + 1
    return Fetched(offset, end_offset)


@dataclass
class Layout:
    brokers: dict[int, Address]
    leaders: dict[int, Address]
    under_replicated: int


def metadata(connection: Connection, topic: str | None = None) -> Layout:
    response = connection.call(request(METADATA, array([string(topic)] if topic else []) + b"\0"))
    response.fields("i")
    layout = Layout({}, {}, 0)
    for _ in range(response.count()):
        (broker,), host, (port,) = response.fields("i"), response.string(), response.fields("i")
        response.string()
        layout.brokers[broker] = (host, port)
    response.string(), response.fields("i")
    for _ in range(response.count()):
        response.fields("h"), response.string(), response.fields("b")
        for _ in range(response.count()):
            partition, leader = response.fields("2xii")
            replicas, in_sync = (len(response.take(4 * response.count())) for _ in range(2))
            layout.under_replicated += in_sync < replicas
            if leader in layout.brokers:
                layout.leaders[partition] = layout.brokers[leader]
    return layout


def create_topic(
    connection: Connection, topic: str, partitions: int, replicas: int, settings: Mapping[str, str]
) -> bool:
    """False if it should be tried again, for the sake of which a topic that exists is no error."""
    configs = array(string(key) + string(value) for key, value in settings.items())
    row = string(topic) + struct.pack(">ih", partitions, replicas) + array([]) + configs
    response = connection.call(request(CREATE_TOPICS, array([row]) + struct.pack(">ib", 120_000, 0)))
    response.fields("ii"), response.string()
    if (code := response.fields("h")[0]) not in {0, TOPIC_EXISTS, *NOT_YET}:
        raise Refused(f"cannot create {topic}: error code {code}: {response.string()}")
    return code not in NOT_YET


def delete_topic(connection: Connection, topic: str) -> None:
    response = connection.call(request(DELETE_TOPICS, array([string(topic)]) + struct.pack(">i", 120_000)))
    response.fields("ii"), response.string()
    if code := response.fields("h")[0]:
        raise Refused(f"cannot delete {topic}: error code {code}")
