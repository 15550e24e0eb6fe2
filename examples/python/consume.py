"""Prints a topic's values as a member of a group, and commits what it has printed."""

import argparse
import sys
import time
from collections.abc import Iterator

import grpc

from raftline.v1 import records_pb2 as pb
from raftline.v1.records_pb2_grpc import RecordsStub

# The group has moved on without this member, or will take the next commit in place of this one.
HARMLESS_TO_COMMIT = (grpc.StatusCode.ABORTED, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def messages(records: RecordsStub, topic: str, group: str) -> Iterator[tuple[str, pb.RecordList]]:
    """Gives records with the id of their subscription, and subscribes again when the broker goes away."""
    subscription = ""
    while True:
        try:
            for message in records.Subscribe(pb.SubscribeRequest(topics=[topic], group=group)):
                match message.WhichOneof("event"):
                    case "subscribed":
                        subscription = message.subscribed.subscription
                    case "records":
                        yield subscription, message.records
                    case "assigned":
                        print("assigned", [p.partition for p in message.assigned.partitions], file=sys.stderr)
                    case "revoked":
                        print("revoked", [p.partition for p in message.revoked.partitions], file=sys.stderr)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            print(f"subscribing again: {error.details()}", file=sys.stderr)
            time.sleep(1)


def consume(records: RecordsStub, topic: str, group: str, left: int) -> None:
    for subscription, message in messages(records, topic, group):
        handled = message.records[:left]
        sys.stdout.buffer.writelines(record.value + b"\n" for record in handled)
        sys.stdout.buffer.flush()
        # A caller that always handles the whole message can commit message.next_offsets instead.
        offsets = {record.partition: record.offset + 1 for record in handled}
        commits = [pb.PartitionOffset(topic=topic, partition=p, offset=o) for p, o in offsets.items()]
        try:
            records.Commit(pb.CommitRequest(subscription=subscription, offsets=commits), timeout=60)
        except grpc.RpcError as error:
            if error.code() not in HARMLESS_TO_COMMIT:
                raise
            print(f"some records may come again: {error.details()}", file=sys.stderr)
        left -= len(handled)
        if left == 0:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", default="127.0.0.1:9092", help="the address of any broker")
    parser.add_argument("--max", type=int, default=sys.maxsize, help="stop after this many records")
    parser.add_argument("topic")
    parser.add_argument("group")
    args = parser.parse_args()
    if args.max < 1:
        parser.error("--max must be at least 1")
    with grpc.insecure_channel(args.broker) as channel:
        try:
            consume(RecordsStub(channel), args.topic, args.group, args.max)
        except grpc.RpcError as error:
            sys.exit(f"error: {error.details()}")
        except KeyboardInterrupt:
            pass


if __name__ == "__main__":
    main()
