"""Object stores on loopback: MinIO, which speaks S3, and Azurite, which is Azure's own emulator.

Each has fixed keys, which the nodes get in their environment, so no library looks for others.
"""

import base64
import hmac
import os
import xml.etree.ElementTree as xml
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from email.utils import formatdate
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from raftline_testing.addresses import HOST, free_port
from raftline_testing.cli import RAFTLINE
from raftline_testing.cluster import BROKERS, Cluster
from raftline_testing.processes import Process, succeeds
from raftline_testing.secured import SecuredCluster
from raftline_testing.waiting import DEADLINE, until

BUCKET, ACCOUNT, SECRET = "records", "raftline", "only-on-loopback"


class Server:
    """It keeps its port and its objects when it is killed and started again."""

    scheme: str

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.address = f"{HOST}:{self.port}"
        self.data = folder / "objects"
        self.data.mkdir(parents=True)

    @contextmanager
    def started(self) -> Iterator[Self]:
        try:
            self.start()
            yield self
        finally:
            self.kill()

    def start(self) -> None:
        self.process = Process(self.folder / "server", self.command(), merged=True)
        until(self.has_bucket)

    def kill(self) -> None:
        self.process.kill()

    def url(self, prefix: str) -> str:
        return f"{self.scheme}://{BUCKET}/{prefix}"

    def command(self) -> list[object]:
        raise NotImplementedError

    def has_bucket(self) -> bool:
        """Creates it if the server answers."""
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        raise NotImplementedError

    def names(self, prefix: str) -> set[str]:
        """Of all objects below the prefix, without it."""
        raise NotImplementedError


class Minio(Server):
    scheme = "s3"

    def command(self) -> list[object]:
        keys = [f"MINIO_ROOT_USER={ACCOUNT}", f"MINIO_ROOT_PASSWORD={SECRET}"]
        quiet = ["MINIO_UPDATE=off", "MINIO_BROWSER=off", f"HOME={self.folder}"]
        return ["env", *keys, *quiet, "minio", "server", "--address", self.address, self.data]

    def curl(self, *arguments: object) -> list[object]:
        login = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{ACCOUNT}:{SECRET}"]
        return ["curl", "--silent", "--fail", "--noproxy", "*", *login, *arguments]

    def http(self, name: str = "") -> str:
        return f"http://{self.address}/{BUCKET}/{name}"

    def has_bucket(self) -> bool:
        assert not self.process.has_exited(), self.process.tail()
        return succeeds(*self.curl("--head", self.http())) or succeeds(*self.curl("-XPUT", self.http()))

    def environment(self) -> dict[str, str]:
        keys = {"AWS_ACCESS_KEY_ID": ACCOUNT, "AWS_SECRET_ACCESS_KEY": SECRET}
        return keys | {"AWS_ENDPOINT_URL": f"http://{self.address}", "AWS_REGION": "us-east-1"}

    def names(self, prefix: str) -> set[str]:
        # An object is a folder with this file.
        top = self.data / BUCKET / prefix
        return {os.path.relpath(folder, top) for folder, _, files in os.walk(top) if "xl.meta" in files}


class Azurite(Server):
    scheme = "az"
    key = base64.b64encode(SECRET.encode()).decode()

    def command(self) -> list[object]:
        program = Path(__file__).parent / "node_modules" / ".bin" / "azurite-blob"
        place = ["--blobHost", HOST, "--blobPort", self.port, "--location", self.data]
        quiet = ["--disableTelemetry", "--silent", "--skipApiVersionCheck"]
        return ["env", f"AZURITE_ACCOUNTS={ACCOUNT}:{self.key}", program, *place, *quiet]

    def request(self, method: str, **query: str) -> tuple[int, bytes]:
        """On the container, signed with the account's key."""
        query = dict(sorted((query | {"restype": "container"}).items()))
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        path = f"/{ACCOUNT}/{BUCKET}"
        signed = [method, *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
        signed += [f"/{ACCOUNT}{path}", *(f"{name}:{value}" for name, value in query.items())]
        signature = base64.b64encode(hmac.digest(SECRET.encode(), "\n".join(signed).encode(), "sha256"))
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature.decode()}"
        with closing(HTTPConnection(self.address, timeout=DEADLINE)) as connection:
            target = f"{path}?{'&'.join(f'{name}={value}' for name, value in query.items())}"
            connection.request(method, target, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()

    def has_bucket(self) -> bool:
        assert not self.process.has_exited(), self.process.tail()
        try:
            status, body = self.request("PUT")
        except OSError:
            return False
        assert status in (HTTPStatus.CREATED, HTTPStatus.CONFLICT), body
        return True

    def environment(self) -> dict[str, str]:
        keys = {"AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT, "AZURE_STORAGE_ACCOUNT_KEY": self.key}
        return keys | {"AZURE_STORAGE_ENDPOINT": f"http://{self.address}/{ACCOUNT}"}

    def names(self, prefix: str) -> set[str]:
        listing = xml.fromstring(self.request("GET", comp="list")[1])
        names = [name.text or "" for name in listing.iter("Name")]
        return {name.removeprefix(f"{prefix}/") for name in names if name.startswith(f"{prefix}/")}


class StoredCluster(Cluster):
    """Its prefix in the store is the name of its folder."""

    def __init__(
        self,
        folder: Path,
        server: Server,
        controllers: tuple[int, ...] = (1, 2, 3),
        brokers: tuple[int, ...] = BROKERS,
    ) -> None:
        folder.mkdir()
        super().__init__(folder, controllers, brokers)
        self.server, self.url, self.environment = server, server.url(folder.name), server.environment()

    def program(self, node: int) -> list[str]:
        return ["env", *(f"{name}={value}" for name, value in self.environment.items()), RAFTLINE]

    def node_flags(self, node: int) -> list[str]:
        return [*super().node_flags(node), "--object-store", self.url]

    def create(self, topic: str, partitions: int, settings: Sequence[str] = ()) -> None:
        self.run("topic", "create", topic, f"--partitions={partitions}", *(f"--set={it}" for it in settings))

    def objects(self) -> set[str]:
        return self.server.names(self.folder.name)


class SecuredStoredCluster(StoredCluster, SecuredCluster):
    pass
