"""A worker with nothing but a generated gRPC stub, which tells what it gets and finishes.

README.md gives the contract.
"""

import itertools
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).resolve().parents[2] / "proto" / "schemas"))
pb: Any
services: Any
pb, services = grpc.protos_and_services("raftline/v1/queues.proto")

REPEATED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
OUTCOMES = {"accept": pb.OUTCOME_ACCEPT, "release": pb.OUTCOME_RELEASE, "reject": pb.OUTCOME_REJECT}


class Queues:
    """Repeats a call at the next broker, for as long as its error says so."""

    def __init__(self, brokers: str) -> None:
        channels = (grpc.insecure_channel(at, [("grpc.enable_http_proxy", 0)]) for at in brokers.split(","))
        self.stubs = itertools.cycle([services.QueuesStub(channel) for channel in channels])
        self.stub = next(self.stubs)

    def call(self, method: str, request: Any) -> Any:
        while True:
            try:
                return getattr(self.stub, method)(request, timeout=30)
            except grpc.RpcError as error:
                if error.code() not in REPEATED:
                    raise
                print(f"{method}: {error.details()}", file=sys.stderr)
                self.stub = next(self.stubs)
                time.sleep(0.1)


def verdict(delivery: Any) -> str:
    kind = delivery.record.value.split()[0]
    if kind == b"poison" or (kind == b"flaky" and delivery.delivery_count == 1):
        return "release"
    return "reject" if kind == b"bad" else "accept"


def tell(event: str, delivery: Any, nanos: int) -> None:
    place = delivery.record.partition, delivery.record.offset
    print(event, *place, nanos // 1000, delivery.delivery_count, verdict(delivery), flush=True)


def work(brokers: str, topic: str, group: str) -> None:
    queues, who, freezes = Queues(brokers), {"group": group, "worker": str(uuid.uuid4())}, threading.Event()

    def listen() -> None:
        for _ in sys.stdin:
            freezes.set()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    wish = pb.ReceiveRequest(**who, topics=[topic], max_records=10, max_wait_ms=500)
    while listener.is_alive():
        began = time.time_ns()
        deliveries = queues.call("Receive", wish).deliveries
        request = pb.AcknowledgeRequest(**who)
        for one in deliveries:
            tell("got", one, began)
            place = {"topic": topic, "partition": one.record.partition, "offset": one.record.offset}
            request.acknowledgements.add(**place, outcome=OUTCOMES[verdict(one)])
        if deliveries and freezes.is_set():
            print("frozen", flush=True)
            listener.join()
        elif deliveries:
            refused = {one.index for one in queues.call("Acknowledge", request).refused}
            for index, one in enumerate(deliveries):
                if index not in refused:
                    tell("answered", one, time.time_ns())
    queues.call("Leave", pb.LeaveQueueRequest(**who))


if __name__ == "__main__":
    work(*sys.argv[1:])
