"""Free loopback addresses, and HTTP probes. An address is HOST:PORT."""

import random
import socket
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

HOST = "127.0.0.1"
# Outgoing connections get ports from 32768 up, and so never take that of a node which is down.
PORTS = range(10_000, 11_000)

# A port is handed out only once, because its node may be down or not yet started.
_taken: set[int] = set()


def free_port(ports: range = PORTS) -> int:
    candidates = [port for port in ports if port not in _taken]
    random.SystemRandom().shuffle(candidates)
    for port in candidates:
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        _taken.add(port)
        return port
    raise OSError(f"no port in {ports} is free")


def free_addresses(count: int, ports: range = PORTS) -> list[str]:
    return [f"{HOST}:{free_port(ports)}" for _ in range(count)]


def serves(address: str, path: str, timeout: float) -> bool:
    """Whether a GET of `path`, without TLS, is answered with 200."""
    try:
        with closing(HTTPConnection(address, timeout=timeout)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == HTTPStatus.OK
    except (OSError, HTTPException):
        return False
