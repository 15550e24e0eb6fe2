"""Kubernetes' real API server and controller manager on loopback, with a stand-in for the kubelet."""

import json
import secrets
import shutil
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from commands import PATIENCE, run, wait_until
from raftline_testing.addresses import free_port
from raftline_testing.processes import Spawn

PODS = "api/v1/namespaces/shop/pods"
# Long enough for two pods that go together to be seen down together.
START_SECONDS = 1


class ControlPlane:
    def __init__(self, work: Path, spawn: Spawn) -> None:
        self.work, self.port, self.token = work, free_port(), secrets.token_hex(16)
        self.kubeconfig, self.certificate, key = work / "kubeconfig", work / "api.pem", work / "api.key"
        names = ["-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"]
        leaf = ["-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", self.certificate]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *leaf)
        (work / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        self.url = f"https://127.0.0.1:{self.port}"
        trust = ssl.create_default_context(cafile=self.certificate)
        self.opener = build_opener(ProxyHandler({}), HTTPSHandler(context=trust))
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        spawn(
            "etcd",
            f"--data-dir={work}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        spawn(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={work}/tokens",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
        )
        wait_until("the API server is ready", self._is_ready)
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=statefulset,disruption,serviceaccount",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def _is_ready(self) -> bool:
        try:
            return self.opener.open(self._request("GET", "readyz"), timeout=PATIENCE).read() == b"ok"
        except URLError:
            return False

    def _request(self, method: str, path: str, body: object = None) -> Request:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        return Request(f"{self.url}/{path}", data, headers, method=method)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """A refusal is a Status, with its `code`."""
        try:
            return json.load(self.opener.open(self._request(method, path, body), timeout=PATIENCE))
        except HTTPError as refused:
            return json.load(refused)

    def helm(self, *arguments: object) -> str:
        return run("helm", *arguments, "--namespace=shop", f"--kubeconfig={self.kubeconfig}")

    def flags_of(self, account: str) -> list[str]:
        """What gives `raftline kubernetes` the rights that it has in a pod with this ServiceAccount."""
        folder = self.work / account
        folder.mkdir()
        issued = self.call("POST", f"api/v1/namespaces/shop/serviceaccounts/{account}/token", {"spec": {}})
        (folder / "token").write_text(issued["status"]["token"])
        shutil.copy(self.certificate, folder / "ca.crt")
        return ["--api-host=127.0.0.1", f"--api-port={self.port}", f"--account-dir={folder}"]

    def pods(self) -> dict[str, Any]:
        return {pod["metadata"]["name"]: pod for pod in self.call("GET", PODS)["items"]}


def is_ready(pod: dict[str, Any]) -> bool:
    return any(
        each["status"] == "True" for each in pod["status"].get("conditions", []) if each["type"] == "Ready"
    )


class Kubelet:
    """Starts no container. It reports each pod as running, and then as ready unless it is `held`."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.held: set[str] = set()
        # How many pods were ready each time that it looked.
        self.ready_counts: list[int] = []
        self._first_seen: dict[str, float] = {}

    def _look(self) -> None:
        pods = self.plane.pods()
        self.ready_counts.append(sum(map(is_ready, pods.values())))
        for name, pod in pods.items():
            age = time.monotonic() - self._first_seen.setdefault(pod["metadata"]["uid"], time.monotonic())
            ready = age >= START_SECONDS and name not in self.held
            if pod["status"]["phase"] != "Running" or ready != is_ready(pod):
                container = {"name": pod["spec"]["containers"][0]["name"], "state": {"running": {}}}
                status = {
                    "phase": "Running",
                    "conditions": [{"type": "Ready", "status": str(ready)}],
                    "containerStatuses": [container],
                }
                same_pod = {"resourceVersion": pod["metadata"]["resourceVersion"]}
                self.plane.call("PATCH", f"{PODS}/{name}/status", {"metadata": same_pod, "status": status})

    @contextmanager
    def running(self) -> Iterator["Kubelet"]:
        ended = threading.Event()

        def loop() -> None:
            while not ended.wait(0.1):
                self._look()

        thread = threading.Thread(target=loop)
        thread.start()
        try:
            yield self
        finally:
            ended.set()
            thread.join()
