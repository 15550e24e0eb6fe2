"""Works through a topic as one of a queue's workers: prints each value that is JSON, and rejects the rest."""

import argparse
import json
import sys
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

import grpc

from raftline.v1 import queues_pb2 as pb
from raftline.v1.queues_pb2_grpc import QueuesStub

PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
# Their locks all start together, so take no more than can be handled within one lock.
RECORDS_AT_ONCE = 100

Response = TypeVar("Response")


def patiently(call: Callable[[], Response]) -> Response:
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            if error.code() not in PASSING:
                raise
            print(f"trying again: {error.details()}", file=sys.stderr)
            time.sleep(1)


def handle(delivery: pb.Delivery) -> pb.Acknowledgement:
    record = delivery.record
    try:
        json.loads(record.value)
    except (ValueError, RecursionError):
        # Another try would fail too. For a fault that may pass, use OUTCOME_RELEASE, perhaps with delay_ms.
        outcome = pb.OUTCOME_REJECT
    else:
        sys.stdout.buffer.write(record.value + b"\n")
        sys.stdout.buffer.flush()
        outcome = pb.OUTCOME_ACCEPT
    return pb.Acknowledgement(
        topic=record.topic, partition=record.partition, offset=record.offset, outcome=outcome
    )


def work_once(queues: QueuesStub, topic: str, group: str, worker: str, most: int) -> int:
    """Returns how many records it has handled."""
    wish = pb.ReceiveRequest(group=group, worker=worker, topics=[topic], max_records=most, max_wait_ms=10_000)
    deliveries = patiently(lambda: queues.Receive(wish, timeout=40)).deliveries
    outcomes = pb.AcknowledgeRequest(group=group, worker=worker)
    try:
        for delivery in deliveries:
            outcomes.acknowledgements.append(handle(delivery))
    finally:
        if outcomes.acknowledgements:
            for refused in patiently(lambda: queues.Acknowledge(outcomes, timeout=30)).refused:
                print(f"a record may come again: {refused.error.message}", file=sys.stderr)
    return len(deliveries)


def work(queues: QueuesStub, topic: str, group: str, left: int) -> None:
    worker = str(uuid.uuid4())
    try:
        while left > 0:
            left -= work_once(queues, topic, group, worker, min(left, RECORDS_AT_ONCE))
    finally:
        # Without this, the records that it still holds would wait for their locks to end.
        queues.Leave(pb.LeaveQueueRequest(group=group, worker=worker), timeout=10)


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
            work(QueuesStub(channel), args.topic, args.group, args.max)
        except grpc.RpcError as error:
            sys.exit(f"error: {error.details()}")
        except KeyboardInterrupt:
            pass


if __name__ == "__main__":
    main()
