"""Running programs, and waiting for conditions."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
PATIENCE = 180


def run(*command: str | Path, timeout: int = PATIENCE, **options: Any) -> str:
    """Returns the stdout of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, (
        f"{command} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}"
    )
    return done.stdout


def refusal(*command: str | Path) -> str:
    """Returns the stderr of a command that must fail."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode != 0, f"{command} succeeded:\n{done.stdout[-2000:]}"
    return done.stderr


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.2)
