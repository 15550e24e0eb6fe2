import pytest

from raftline_testing.waiting import Failure
from usage import Usage


def check(counts: list[int]) -> list[str]:
    usage = Usage()
    for count in counts:
        usage.add("broker", {"open files": count})
    return usage.check()


def test_a_spike_passes_and_a_steady_rise_does_not() -> None:
    assert check([40] * 29 + [900]) == ["broker: 40 open files early, 40 late, 900 at most"]
    with pytest.raises(Failure, match="^grown: broker"):
        check(list(range(40, 100, 2)))
