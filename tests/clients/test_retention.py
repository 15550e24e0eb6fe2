"""The times by which records expire and are found."""

import time

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

import wire
from conftest import Create, Dial
from raftline_testing.waiting import until
from wire import batch

EARLIEST = -2


def test_a_record_with_no_time_is_kept_for_the_retention_from_its_append(create: Create, dial: Dial) -> None:
    connection = dial(topic := create(retention_ms=2000, segment_ms=1500))
    sent_at: list[float] = []
    start = 0
    while start < 3:
        sent_at.append(time.monotonic())
        assert connection.produce(topic, batch([b"x"], times=[-1]))[0] == wire.NONE
        time.sleep(0.2)
        start = connection.list_offset(topic, EARLIEST)[2]
        assert start == 0 or time.monotonic() - sent_at[start - 1] >= 2
        assert len(sent_at) < 300, "nothing expires"


def test_an_old_record_expires_although_a_fresh_one_follows_it(create: Create, dial: Dial) -> None:
    connection = dial(topic := create())
    old = batch([b"old"], times=[int(time.time() - 30 * 86_400) * 1000])
    sent = [connection.send_produce(topic, one) for one in (old, batch([b"fresh"]))]
    assert [connection.receive_produce(one) for one in sent] == [(wire.NONE, 0), (wire.NONE, 1)]
    until(lambda: connection.list_offset(topic, EARLIEST)[2] == 1)


def test_the_newest_record_is_one_that_has_not_been_deleted(
    admin: AdminClient, create: Create, dial: Dial
) -> None:
    connection, now = dial(topic := create()), int(time.time() * 1000)
    for at in (now + 30, now + 20, now + 10):
        connection.produce(topic, batch([b"x"], times=[at]))
    [deletion] = admin.delete_records([TopicPartition(topic, 0, 1)]).values()
    deletion.result(30)
    [lookup] = admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.max_timestamp()}).values()
    assert (lookup.result(30).offset, lookup.result().timestamp) == (1, now + 20)
