"""Does harm to a cluster of real processes under load, and then accounts for every record.

`.ci/faults` starts this in namespaces of its own, so that no process, mount or link outlives it.
"""

import argparse
import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random, randrange

from audit import audit
from cluster import Cluster
from commands import wait_for
from faults import FAULTS, Fault
from raftline_testing.processes import tail
from raftline_testing.waiting import Failure
from rot import ROT
from scene import Scene
from usage import Usage, measure
from workload import Workload


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=".ci/faults", description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("seconds", type=int, nargs="?", default=0, help="go on for this long")
    parser.add_argument("--work", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--keep", type=Path, help="copy the logs and the data directories to this new folder")
    parser.add_argument("--seed", type=int, default=randrange(10**6), help="for the order and the victims")
    parser.add_argument("--rate", type=int, default=40, help="records a second of each of the six writers")
    parser.add_argument("--only", nargs="+", choices=[fault.__name__ for fault in FAULTS + ROT])
    parsed = parser.parse_args()
    if not 20 <= parsed.rate <= 10_000:
        parser.error("--rate must be from 20 to 10000")
    if os.getpid() != 1:
        parser.error("start this through .ci/faults")
    return parsed


def inflict(scene: Scene, fault: Fault, began: float) -> None:
    start = time.monotonic()
    print(f"{start - began:6.0f} s  {fault.__name__}: ", end="", flush=True)
    print(fault(scene), end="", flush=True)
    undone = time.monotonic()
    scene.cluster.wait_until_healthy()
    scene.workload.wait_for_progress()
    scene.workload.check_commits()
    print(f" ({undone - start:.1f} s, and {time.monotonic() - undone:.1f} s to heal)", flush=True)


def appoint_witnesses(scene: Scene) -> None:
    """A controller opens the index of its history at its first question, and that memory is no growth."""
    cluster = scene.cluster
    controller = cluster.controllers[0]

    def has_answered() -> bool:
        cluster.ask(f"quorum transfer {controller.id}")
        return (
            bool(cluster.ask("metadata why kept/0", [controller]))
            and cluster.active_controller() is controller
        )

    wait_for(f"{controller} to answer a question", has_answered)
    scene.witnesses = [controller, cluster.brokers[0]]


def torment(cluster: Cluster, args: argparse.Namespace) -> None:
    cluster.create()
    scene = Scene(cluster, Workload(cluster, args.rate), Random(args.seed))
    scene.workload.wait_for_progress()
    kinds = [fault for fault in FAULTS + ROT if not args.only or fault.__name__ in args.only]
    began, done, usage = time.monotonic(), Counter[str](), Usage()
    due: list[Fault] = []
    while len(done) < len(kinds) or time.monotonic() - began < args.seconds:
        if len(done) == len(kinds) and time.monotonic() - began > args.seconds / 2 and not scene.witnesses:
            appoint_witnesses(scene)
        due = due or scene.random.sample(kinds, len(kinds))
        fault = due.pop()
        inflict(scene, fault, began)
        done[fault.__name__] += 1
        for node in scene.witnesses:
            usage.add(node.name, measure(node, growing=scene.workload.kept_id))
    audit(cluster, scene.workload)
    records = sum(writer.sent for writer in scene.workload.writers)
    print(f"{done.total()} faults of {len(done)} kinds, {records} records: none lost, doubled or reordered")
    for line in usage.check():
        print(line)


def main() -> int:
    args = arguments()
    print(f"seed {args.seed}", flush=True)
    cluster = Cluster(args.binary.resolve(), args.work)
    try:
        torment(cluster, args)
    except Failure as failure:
        for log in sorted(args.work.glob("*.log")):
            print(f"\n{tail(log)}")
        print(f"\nFAILED with seed {args.seed}: {failure}")
        return 1
    finally:
        if args.keep:
            for node in cluster.nodes:
                if node.process:
                    node.kill()
            shutil.copytree(args.work, args.keep, ignore=shutil.ignore_patterns("images", "filler"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
