"""The cluster whose console the browser opens."""

from pathlib import Path

from raftline_testing.cli import Cli, is_healthy
from raftline_testing.cluster import Cluster
from raftline_testing.secured import SecuredCluster
from raftline_testing.waiting import Failure


class ConsoleCluster(Cluster):
    # The other suites have other ranges, and may run meanwhile.
    ports = range(11_000, 12_000)

    def __init__(self, folder: Path, brokers: int = 3, controllers: int = 3) -> None:
        super().__init__(folder, tuple(range(1, 1 + controllers)), tuple(range(101, 101 + brokers)))

    def cli(self, *nodes: int) -> Cli:
        """By default it contacts only the brokers that are up."""
        return super().cli(*(nodes or [broker for broker in self.brokers if broker in self.running]))

    def is_ready(self) -> bool:
        try:
            return is_healthy(self.cli().ask("cluster", "status"), len(self.brokers))
        except Failure:
            return False

    def url(self, fragment: str = "", broker: int = 101) -> str:
        return f"http://{self.addresses[broker]}/{fragment}"

    def origins(self) -> tuple[str, ...]:
        """All that the browser may ask."""
        return (self.url(),)


class SecuredConsoleCluster(ConsoleCluster, SecuredCluster):
    """The browser uses the listener without TLS."""

    def url(self, fragment: str = "", broker: int = 101) -> str:
        return f"http://{self.without_tls[broker]}/{fragment}"


class OidcConsoleCluster(ConsoleCluster, SecuredCluster):
    """It takes the tokens of an identity provider. The browser uses TLS, as that login demands."""

    def __init__(self, folder: Path, brokers: int, controllers: int, issuer: str) -> None:
        super().__init__(folder, brokers, controllers)
        self.issuer = issuer

    def node_flags(self, node: int) -> list[str]:
        tokens = [f"--oidc-issuer={self.issuer}", "--oidc-audience=raftline", "--oidc-console-id=console"]
        return [*super().node_flags(node), *tokens]

    def url(self, fragment: str = "", broker: int = 101) -> str:
        return f"https://{self.addresses[broker]}/{fragment}"

    def origins(self) -> tuple[str, ...]:
        return self.url(), f"{self.issuer}/"
