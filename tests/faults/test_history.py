"""The checker passes a sound history, and names each kind of harm."""

import json

import pytest

from history import KEYS, History, Keeps, Sighting, key_of, parse, value_of
from raftline_testing.waiting import Failure

SENT = 3 * KEYS


def log(numbers: list[int], start: int = 0) -> list[Sighting]:
    return [Sighting(0, offset, "w", number) for offset, number in enumerate(numbers, start)]


WHOLE = log(list(range(SENT)))


def check(keeps: Keeps, copy: list[Sighting], read: list[Sighting], may_rewind: bool = False) -> None:
    history = History(keeps, {"w": SENT})
    history.add_reader("a reader", read, may_rewind)
    history.add_copy("a copy", copy)
    history.check_order()


def without(*numbers: int) -> list[Sighting]:
    return [seen for seen in WHOLE if seen.number not in numbers]


def test_sound_histories_pass() -> None:
    check(Keeps.ALL, WHOLE, WHOLE)
    check(Keeps.ALL, WHOLE, WHOLE[:9] + WHOLE[4:], may_rewind=True)
    check(Keeps.NEWEST, WHOLE[20:], without(3, 4))
    check(Keeps.LAST_OF_EACH_KEY, WHOLE[:1] + WHOLE[-KEYS:], without(5))


@pytest.mark.parametrize(
    ("harm", "keeps", "copy", "read"),
    [
        ("lost", Keeps.ALL, log([0, *range(2, SENT)]), []),
        ("lost", Keeps.ALL, WHOLE[:-1], WHOLE),
        ("lost", Keeps.NEWEST, without(30), []),
        ("lost", Keeps.NEWEST, [], []),
        ("lost", Keeps.LAST_OF_EACH_KEY, WHOLE[1:], []),
        ("doubled", Keeps.ALL, log([*range(SENT), 7]), []),
        ("doubled", Keeps.NEWEST, log([7, *range(20, SENT)], start=19), WHOLE[:10]),
        ("reordered", Keeps.ALL, log([1, 0, *range(2, SENT)]), []),
        ("replaced", Keeps.ALL, WHOLE, log([0, 2])),
        ("invented", Keeps.ALL, log(list(range(SENT + 1))), []),
        ("skipped", Keeps.ALL, WHOLE, without(5)),
        ("repeated", Keeps.ALL, WHOLE, WHOLE[:9] + WHOLE[4:]),
    ],
)
def test_harm_is_named(harm: str, keeps: Keeps, copy: list[Sighting], read: list[Sighting]) -> None:
    with pytest.raises(Failure, match=f"^{harm}:"):
        check(keeps, copy, read)


def test_a_record_with_a_changed_byte_is_garbled() -> None:
    record = {"partition": 1, "offset": 2, "key": key_of("w", 3), "value": value_of("w", 3)}
    assert parse(json.dumps(record)) == Sighting(1, 2, "w", 3)
    for field, changed in [("key", "w-4"), ("value", value_of("w", 3)[:-1] + "x"), ("value", None)]:
        with pytest.raises(Failure, match="^garbled:"):
            parse(json.dumps(record | {field: changed}))
