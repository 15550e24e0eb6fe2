"""Running programs, and waiting for conditions."""

import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a run that is going to fail waits this long.
DEADLINE_SECONDS = 100
REPORT_SECONDS = 15


class Failure(Exception):
    """A promise was broken."""


def run(*command: object, stdin: str = "") -> str:
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"`{' '.join(map(str, command))}` ended with {done.returncode}: {done.stderr}")
    return done.stdout


def wait_for(what: str | Callable[[], str], answer: Callable[[], T | None], pause: float = 0.1) -> T:
    began, was_reported = time.monotonic(), False
    describe: Callable[[], str] = (lambda: what) if isinstance(what, str) else what
    while not (found := answer()):
        waited = time.monotonic() - began
        if waited > DEADLINE_SECONDS:
            raise Failure(f"stuck: gave up waiting for {describe()}")
        if waited > REPORT_SECONDS and not was_reported:
            print(f"[slow: {describe()}] ", end="", flush=True)
            was_reported = True
        time.sleep(pause)
    return found
