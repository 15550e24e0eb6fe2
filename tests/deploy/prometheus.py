"""A real Prometheus, on a host of its own."""

import json
import shlex
from typing import Any

import yaml

from commands import DEPLOY, wait_until
from network import Network
from raftline_testing.processes import attempt


class Prometheus:
    def __init__(self, network: Network, config_file: str) -> None:
        """The files that the config names are looked for in `network.work`."""
        self.host = network.add_host()
        config = yaml.safe_load((DEPLOY / "prometheus" / config_file).read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        (network.work / "prometheus.yml").write_text(yaml.safe_dump(config))
        script = f"mount --bind {shlex.quote(str(network.resolv_conf))} /etc/resolv.conf && exec prometheus"
        script += " --config.file=prometheus.yml --storage.tsdb.path=metrics"
        network.start("prometheus", self.host.command("sh", "-c", script), cwd=network.work)

    def query(self, expression: str) -> list[dict[str, Any]]:
        command = self.host.curl(
            "--data-urlencode", f"query={expression}", "http://127.0.0.1:9090/api/v1/query"
        )
        answer = attempt(*command).stdout
        return json.loads(answer)["data"]["result"] if answer else []

    def wait_for(self, expression: str) -> None:
        wait_until(f"Prometheus has a result for {expression}", lambda: self.query(expression))
