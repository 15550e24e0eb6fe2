"""Builds deploy/Dockerfile with buildah, with no image registry.

The build image is a stand-in: an empty one, with this host's /usr and Rust toolchain mounted in it.
"""

import json
import os
from pathlib import Path

from commands import run
from raftline_testing.cli import ROOT


class Image:
    def __init__(self, work: Path, binary: str | None) -> None:
        """With no `binary` it compiles one, as a user's build does, but in the dev profile."""
        self.buildah = ["buildah", "--storage-driver=vfs", f"--root={work}/store", f"--runroot={work}/run"]
        mounts = ["/usr", "/etc/alternatives", "/etc/ssl/certs"]
        options: list[str]
        if binary:
            # It is packed, and then copied for each layer.
            run("strip", "-o", work / "raftline", binary)
            archive = run(ROOT / "deploy/build-archive", "--binary", work / "raftline", "--out", work).strip()
            run("tar", "-xf", archive, "-C", work)
            context, options, variables = Path(archive.removesuffix(".tar.gz")), [], {}
        else:
            context, options = (
                ROOT,
                ["PROFILE=dev", f"RAFTLINE_COMMIT={run('git', 'rev-parse', 'HEAD')[:12]}"],
            )
            toolchain = run("rustc", "--print", "sysroot").strip()
            variables = {
                "PATH": f"{toolchain}/bin:/usr/bin",
                "CARGO_HOME": os.environ.get("CARGO_HOME", str(Path.home() / ".cargo")),
                "CARGO_TARGET_DIR": str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target")),
                "CARGO_NET_OFFLINE": "true",
                "CARGO_INCREMENTAL": "0",
                "CARGO_PROFILE_DEV_DEBUG": "0",
            }
            mounts.append(toolchain)
        self._make_build_image(variables)
        written = [variables[name] for name in ("CARGO_HOME", "CARGO_TARGET_DIR") if name in variables]
        run(
            *self.buildah,
            *("build", "--isolation=chroot", "--pull-never", "--format=docker", "--tag=localhost/raftline"),
            *(f"--volume={path}:{path}:ro" for path in mounts),
            *(f"--volume={path}:{path}" for path in written),
            *(f"--build-arg={option}" for option in ["BUILD_IMAGE=localhost/builder", *options]),
            *("--file", context / "deploy/Dockerfile", context),
            timeout=1800,
        )
        self.container = run(*self.buildah, "from", "--pull-never", "localhost/raftline").strip()
        self.files = Path(run(*self.buildah, "mount", self.container).strip())
        self.config = json.loads(run(*self.buildah, "inspect", self.container))["OCIv1"]["config"]
        # What a container runtime would mount over.
        for folder in ("etc/raftline", "run/secrets", "proc", "dev"):
            (self.files / folder).mkdir(parents=True, exist_ok=True)
        for file in ("etc/hosts", "etc/resolv.conf", "run/secrets/admin-password"):
            (self.files / file).touch()

    def _make_build_image(self, variables: dict[str, str]) -> None:
        container = run(*self.buildah, "from", "scratch").strip()
        files = Path(run(*self.buildah, "mount", container).strip())
        for name in ("bin", "sbin", "lib", "lib64"):
            (files / name).symlink_to(f"usr/{name}")
        (files / "tmp").mkdir()
        for name, value in variables.items():
            run(*self.buildah, "config", f"--env={name}={value}", container)
        run(*self.buildah, "commit", "--rm", container, "localhost/builder")

    def run(self, *command: str | Path) -> str:
        return run(*self.buildah, "run", "--isolation=chroot", self.container, "--", *command)
