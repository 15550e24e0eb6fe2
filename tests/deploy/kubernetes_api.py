"""As much of Kubernetes' API server as a chart's `lookup` needs, on loopback."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

KINDS = {
    "v1": ["ConfigMap", "Secret", "Service", "ServiceAccount"],
    "apps/v1": ["Deployment", "StatefulSet"],
    "policy/v1": ["PodDisruptionBudget"],
    "rbac.authorization.k8s.io/v1": ["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"],
}
PATHS = {version: f"/api{'s' * (version != 'v1')}/{version}" for version in KINDS}
# Helm adds these to all that it installs.
OWNER = {"meta.helm.sh/release-name": "events", "meta.helm.sh/release-namespace": "shop"}


def _discovery() -> dict[str, Any]:
    def group(version: str) -> dict[str, Any]:
        return {"name": version.split("/")[0], "versions": [{"groupVersion": version, "version": "v1"}]}

    def resources(version: str) -> dict[str, Any]:
        common = {"namespaced": True, "verbs": ["get"]}
        listed = [{"name": f"{kind.lower()}s", "kind": kind} | common for kind in KINDS[version]]
        return {"kind": "APIResourceList", "groupVersion": version, "resources": listed}

    return {
        "/version": {"major": "1", "minor": "30", "gitVersion": "v1.30.0"},
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {"kind": "APIGroupList", "groups": [group(each) for each in PATHS if each != "v1"]},
    } | {path: resources(version) for version, path in PATHS.items()}


@contextmanager
def serving(objects: list[dict[str, Any]], work: Path) -> Iterator[list[str]]:
    """Serves these objects in the namespace `shop`. Gives the options that point Helm at them."""
    pages = _discovery()
    for each in objects:
        collection = f"{PATHS[each['apiVersion']]}/namespaces/shop/{each['kind'].lower()}s"
        annotations = each["metadata"].get("annotations", {}) | OWNER
        metadata = each["metadata"] | {"annotations": annotations}
        pages[f"{collection}/{metadata['name']}"] = each | {"metadata": metadata}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            page = pages.get(self.path.split("?")[0])
            missing = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "NotFound"}
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(page or missing | {"code": 404}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "current-context": "test",
        }
        (work / "kubeconfig").touch(0o600)
        (work / "kubeconfig").write_text(json.dumps(config))
        try:
            yield [f"--kubeconfig={work / 'kubeconfig'}", "--dry-run=server", "--disable-openapi-validation"]
        finally:
            server.shutdown()
