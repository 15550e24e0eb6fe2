"""This suite's limits on commands and waits."""

from functools import partial

from raftline_testing.processes import output
from raftline_testing.waiting import Patience

# Commands have no time limit, since the audit's reads grow with the length of the run.
run = partial(output, timeout=None)
wait_for = Patience(deadline=100, pause=0.1, report_after=15).wait_for
