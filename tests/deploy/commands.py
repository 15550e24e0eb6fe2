"""This suite's limits on commands and waits."""

from functools import partial

from raftline_testing import processes
from raftline_testing.cli import ROOT
from raftline_testing.waiting import Patience

DEPLOY = ROOT / "deploy"
PATIENCE = 180

run = partial(processes.output, timeout=PATIENCE)
succeeds = partial(processes.succeeds, timeout=PATIENCE)
wait_until = Patience(PATIENCE, pause=0.2).wait_for


def refusal(*command: object) -> str:
    """Returns the stderr of a command that must fail."""
    done = processes.attempt(*command, timeout=PATIENCE)
    assert done.returncode != 0, f"{command} succeeded:\n{done.stdout[-2000:]}"
    return done.stderr
