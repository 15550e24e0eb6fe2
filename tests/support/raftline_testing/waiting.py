"""Waiting until a condition holds."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

# In seconds. Only a test that is going to fail waits this long.
DEADLINE = 120


class Failure(Exception):
    """A command failed, a wait ran out, or the cluster broke a promise."""


@dataclass(frozen=True)
class Patience:
    """How long a suite waits, and how often it checks. Times are in seconds."""

    deadline: float = DEADLINE
    pause: float = 0.05
    # The pause is at least this fraction of the wait so far.
    backoff: float = 0
    # A wait that takes longer than this says so on stdout, once.
    report_after: float = math.inf

    def wait_for(
        self, what: str | Callable[[], str], answer: Callable[[], T | None], pause: float | None = None
    ) -> T:
        """Returns the first answer that is true. `what` describes the wait, should it be slow or fail."""
        began, was_reported = time.monotonic(), False
        describe: Callable[[], str] = (lambda: what) if isinstance(what, str) else what
        while not (found := answer()):
            waited = time.monotonic() - began
            if waited > self.deadline:
                raise Failure(f"gave up waiting after {self.deadline:.0f} s: {describe()}")
            if waited > self.report_after and not was_reported:
                print(f"[slow: {describe()}] ", end="", flush=True)
                was_reported = True
            time.sleep(max(self.pause if pause is None else pause, waited * self.backoff))
        return found


def until(condition: Callable[[], object]) -> None:
    Patience().wait_for("the condition never held", condition)
