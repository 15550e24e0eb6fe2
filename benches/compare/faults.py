"""How long writes stop when a node fails. Each measurement leaves the cluster whole again."""

import contextlib
import signal
import time

import loads
import wire
from clusters import Cluster, wait_for
from topics import Topic, random_batch
from wire import Connection


def leader_pause(cluster: Cluster, fault: signal.Signals) -> float:
    """From the signal to the next acknowledged record, for a client that keeps asking who leads."""
    with Topic(cluster, 1) as topic:
        loads.single(topic, 0.5)
        leader, frame = topic.leader(0), wire.produce(topic.name, [0], random_batch(1))

        def write_to_successor() -> bool | None:
            with contextlib.suppress(OSError, wire.Refused):
                address = topic.refresh(avoid=leader).leaders.get(0, leader.address)
                if address != leader.address:
                    with Connection(address) as connection:
                        wire.check_produced(connection.call(frame))
                        return True
            return None

        started = time.monotonic()
        leader.process.signal(fault)
        wait_for("a new leader", write_to_successor)
        pause = time.monotonic() - started
        if fault == signal.SIGSTOP:
            leader.process.signal(signal.SIGCONT)
        else:
            leader.kill()
            cluster.start(leader)
        topic.wait_until_in_sync()
    return pause


def controller_pause(cluster: Cluster) -> float:
    """From kill -9 of the active controller to a new topic's first acknowledged record."""
    active = cluster.active_controller()
    started = time.monotonic()
    active.kill()
    with Topic(cluster, 1):
        pause = time.monotonic() - started
    cluster.start(active)
    return pause
