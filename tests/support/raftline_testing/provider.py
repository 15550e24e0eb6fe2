"""An OpenID Connect provider on loopback, and a cluster that takes its tokens.

The provider is npm's oauth2-mock-server, run by oidc/provider.js. `npm ci` in that folder installs it.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from .addresses import HOST, free_port
from .processes import Process
from .secured import SecuredCluster
from .waiting import until

SCRIPT = Path(__file__).resolve().parent / "oidc" / "provider.js"
AUDIENCE, SECRET, PERSON = "raftline", "client-secret", "alice"


class Provider:
    """Entering starts it with key 1, and leaving kills it.

    Any client id with `SECRET` gets a token whose subject is that id. The authorization-code flow shows no
    form, and logs in `PERSON`. Every token lasts `lifetime` seconds, and names `groups`.
    """

    def __init__(
        self, folder: Path, lifetime: int, groups: Sequence[str] = (), audience: str = AUDIENCE
    ) -> None:
        port = free_port()
        self.folder, self.audience, self.issuer = folder, audience, f"http://{HOST}:{port}"
        self.token_endpoint, self.secret_file = f"{self.issuer}/token", folder / "client-secret"
        self.secret_file.write_text(SECRET)
        claims = {"lifetime": lifetime, "audience": audience, "groups": list(groups), "person": PERSON}
        self._settings = json.dumps({"host": HOST, "port": port, "secret": SECRET, **claims})

    def __enter__(self) -> Self:
        self._process = Process(self.folder / "provider", ["node", SCRIPT, self._settings])
        try:
            self.rotate_key()
            self.come_back()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def rotate_key(self) -> None:
        """Signs with the next key from now on. The earlier keys stay published."""
        self._do("rotate")

    def remove_old_keys(self) -> None:
        self._do("retire")

    def go_down(self) -> None:
        """Closes its connections and its port, and keeps its keys."""
        self._do("down")

    def come_back(self) -> None:
        self._do("up")

    def keys_used_for(self, client: str) -> list[int]:
        """For each token that the client has been given, the number of the key that signed it."""
        return [event["key"] for event in self._events() if event.get("client") == client]

    def node_flags(self) -> list[str]:
        return ["--oidc-issuer", self.issuer, "--oidc-audience", self.audience]

    def _events(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._process.lines()]

    def _do(self, command: str) -> None:
        before = self._events().count({"done": command})
        self._process.write([command])
        until(lambda: self._events().count({"done": command}) > before)


class TokenCluster(SecuredCluster):
    """It takes the provider's tokens as well as passwords."""

    def __init__(self, folder: Path, provider: Provider) -> None:
        super().__init__(folder)
        self.provider = provider

    def node_flags(self, node: int) -> list[str]:
        return [*super().node_flags(node), *self.provider.node_flags()]

    def token_flags(self, client: str) -> list[str]:
        """With these, raftline's command line logs in as that OAuth client."""
        own = ["--oauth-client-id", client, "--oauth-secret-file", str(self.provider.secret_file)]
        return [*own, "--oauth-issuer", self.provider.issuer, "--tls-ca", f"{self.certs}/ca.pem"]
