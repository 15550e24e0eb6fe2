"""Stores each line of standard input once, even if calls fail on the way. A line is KEY:VALUE, or a value."""

import argparse
import os
import sys
import time
from collections.abc import Iterator

import grpc

from raftline.v1 import records_pb2 as pb
from raftline.v1.records_pb2_grpc import RecordsStub

RETRIABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
ATTEMPTS = 10
READ_BYTES = 1 << 16
RECORDS_PER_REQUEST = 1000


def to_record(line: bytes) -> pb.NewRecord:
    key, colon, value = line.rstrip(b"\r\n").partition(b":")
    return pb.NewRecord(key=key, value=value) if colon else pb.NewRecord(value=key)


def arrivals() -> Iterator[list[bytes]]:
    """The whole lines of standard input, as soon as they have come."""
    rest = b""
    while chunk := os.read(sys.stdin.fileno(), READ_BYTES):
        *lines, rest = (rest + chunk).split(b"\n")
        for start in range(0, len(lines), RECORDS_PER_REQUEST):
            yield lines[start : start + RECORDS_PER_REQUEST]
    if rest:
        yield [rest]


def send(records: RecordsStub, request: pb.ProduceRecordsRequest) -> pb.ProduceRecordsResponse:
    """Repeats the very same request, which its producer makes safe."""
    for _ in range(ATTEMPTS - 1):
        try:
            return records.Produce(request, timeout=60)
        except grpc.RpcError as error:
            if error.code() not in RETRIABLE:
                raise
            time.sleep(1)
    return records.Produce(request, timeout=60)


def produce(records: RecordsStub, topic: str) -> bool:
    producer = records.OpenProducer(pb.OpenProducerRequest(topic=topic), timeout=60).producer
    stored = failed = 0
    for lines in arrivals():
        request = pb.ProduceRecordsRequest(topic=topic, producer=producer, records=map(to_record, lines))
        response = send(records, request)
        producer = response.producer
        for number, result in enumerate(response.results, stored + failed + 1):
            if result.HasField("error"):
                print(f"line {number}: {result.error.message}", file=sys.stderr)
        stored += len(lines) - response.failed
        failed += response.failed
    print(f"stored {stored} records", file=sys.stderr)
    return failed == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", default="127.0.0.1:9092", help="the address of any broker")
    parser.add_argument("topic")
    args = parser.parse_args()
    with grpc.insecure_channel(args.broker) as channel:
        try:
            sys.exit(0 if produce(RecordsStub(channel), args.topic) else 1)
        except grpc.RpcError as error:
            sys.exit(f"error: {error.details()}")


if __name__ == "__main__":
    main()
