"""What the writers send, and the checker that accounts for it.

Each writer sends the numbers from 0 up, and the run ends only when all are acknowledged. The checker
then gets every *sighting* of a record at an offset: by the readers, in receipts, and on each disk.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from raftline_testing.waiting import Failure

KEYS = 16
# Compaction leaves these keys alone for long, so that a loss is not soon overwritten.
RARE_EVERY, RARE_KEYS = 50, 100
VALUE_BYTES = 160


def key_of(writer: str, number: int) -> str:
    if number % RARE_EVERY == 0:
        return f"{writer}-rare-{number // RARE_EVERY % RARE_KEYS}"
    return f"{writer}-{number % KEYS}"


def value_of(writer: str, number: int) -> str:
    return (f"{writer} {number} " * VALUE_BYTES)[:VALUE_BYTES]


class Sighting(NamedTuple):
    partition: int
    offset: int
    writer: str
    number: int


def parse(line: str | bytes) -> Sighting:
    record = json.loads(line)
    writer, _, rest = (record["value"] or "").partition(" ")
    number = rest.partition(" ")[0]
    if not number.isdigit() or (record["key"], record["value"]) != (
        key_of(writer, int(number)),
        value_of(writer, int(number)),
    ):
        raise Failure(f"garbled: {record}")
    return Sighting(record["partition"], record["offset"], writer, int(number))


class Keeps(Enum):
    ALL = "all"
    NEWEST = "newest"
    LAST_OF_EACH_KEY = "last of each key"


class History:
    """Of one topic."""

    def __init__(self, keeps: Keeps, sent: Mapping[str, int]) -> None:
        self.keeps, self.sent = keeps, sent
        self.by_place: dict[tuple[int, int], Sighting] = {}
        self.by_record: dict[tuple[str, int], Sighting] = {}

    def add(self, source: str, sightings: Iterable[Sighting]) -> None:
        """An offset has one record for ever, and a record has one offset."""
        for seen in sightings:
            if seen.number >= self.sent.get(seen.writer, 0):
                raise Failure(f"invented: {source} has {seen}")
            if (known := self.by_place.setdefault((seen.partition, seen.offset), seen)) != seen:
                raise Failure(f"replaced: {source} has {seen}, where there was {known}")
            if (known := self.by_record.setdefault((seen.writer, seen.number), seen)) != seen:
                raise Failure(f"doubled: {source} has {seen}, which is also {known}")

    def add_reader(self, source: str, sightings: list[Sighting], may_rewind: bool = False) -> None:
        """A reader gets each partition in order, and misses nothing that the topic keeps. A member of
        a group goes back to the last commit when it has lost its partitions."""
        self.add(source, sightings)
        reached: dict[int, int] = {}
        for seen in sightings:
            expected = reached.get(seen.partition, 0)
            if seen.offset < expected and not may_rewind:
                raise Failure(f"repeated: {source} got {seen} after offset {expected - 1}")
            if seen.offset > expected and self.keeps is Keeps.ALL:
                raise Failure(f"skipped: {source} got {seen} before offset {expected}")
            reached[seen.partition] = max(expected, seen.offset + 1)

    def add_copy(self, source: str, sightings: list[Sighting]) -> None:
        """All that a replica or a final read holds."""
        self.add_reader(source, sightings)
        held = {(seen.writer, seen.number) for seen in sightings}
        for writer, number in self._due(sightings):
            if (writer, number) not in held:
                where = self.by_record.get((writer, number), "never seen")
                raise Failure(f"lost: {source} lacks record {number} of {writer} ({where})")

    def check_order(self) -> None:
        """In each partition, a writer's records lie in the order in which it sent them."""
        latest: dict[tuple[int, str], Sighting] = {}
        for seen in sorted(self.by_place.values()):
            before = latest.get((seen.partition, seen.writer))
            if before and before.number > seen.number:
                raise Failure(f"reordered: {seen} follows {before}")
            latest[seen.partition, seen.writer] = seen

    def _due(self, held: list[Sighting]) -> Iterator[tuple[str, int]]:
        for writer, count in self.sent.items():
            numbers: Iterable[int] = range(count)
            if self.keeps is Keeps.LAST_OF_EACH_KEY:
                numbers = {key_of(writer, number): number for number in numbers}.values()
            elif self.keeps is Keeps.NEWEST:
                # Retention takes from the front, so a key has all its records from some point on.
                mine = (seen.number for seen in reversed(held) if seen.writer == writer)
                first = {key_of(writer, number): number for number in mine}
                numbers = (n for n in numbers if n >= first.get(key_of(writer, n), count - 1))
            yield from ((writer, number) for number in numbers)
