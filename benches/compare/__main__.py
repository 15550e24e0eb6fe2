"""Measures raftline and Apache Kafka on this machine, with the same client, and prints a table.

    python3 benches/compare                the comparison; about 20 minutes
    python3 benches/compare --scale        raftline alone, at large sizes; about 4 minutes
    python3 benches/compare --tls          raftline alone, with TLS and logins and without; about 7 minutes
    python3 benches/compare --against OLD  raftline beside an earlier build; about 8 minutes with --no-kafka

It needs Linux, Python 3.11, 15 GB of disk and, for Kafka, a JDK 17 or later with Maven.
"""

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "support"))

import comparison
import machine
import paired
import report
import scale
from chart import chart
from clusters import Java, Kafka, Raftline
from comparison import Figures, Plan
from wire import MECHANISM

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()

QUICK_PLAN = Plan(seconds=0.5, warm_up_s=0.5, settle_s=0.1, java_records=10_000, many_partitions=200)
QUICK_SIZES = scale.Sizes(partitions=1000, connections=200, log_bytes=50 * machine.MB)
# Kafka needs its warm-up for the JIT compiler. raftline only has to get its memory and journal files.
RAFTLINE_WARM_UP_S = 10
TLS_PLAN = Plan(seconds=3, warm_up_s=RAFTLINE_WARM_UP_S, settle_s=1, java_records=300_000, rounds=3)
BUILDS_PLAN = dataclasses.replace(TLS_PLAN, rounds=4)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/compare", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--scale", action="store_true", help="measure raftline alone, at large sizes")
    instead.add_argument("--tls", action="store_true", help="measure what TLS and logins cost raftline")
    instead.add_argument("--against", type=Path, metavar="OLD", help="compare with this earlier raftline")
    parser.add_argument("--quick", action="store_true", help="a short trial, whose figures mean little")
    parser.add_argument("--no-kafka", action="store_true", help="leave out Kafka and its tools")
    parser.add_argument("--binary", type=Path, help="use this raftline, and build nothing")
    parser.add_argument(
        "--folder",
        type=Path,
        default=TARGET / "compare",
        help="for the data and the results (target/compare)",
    )
    arguments = parser.parse_args()
    for binary in (arguments.binary, arguments.against):
        if binary and not os.access(binary, os.X_OK):
            parser.error(f"{binary} is not a program")
    return arguments


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return TARGET / "release" / "raftline"


def fetch_kafka() -> Java:
    jars = TARGET / "compare" / "jars"
    if not jars.exists():
        partial = jars.with_suffix(".partial")
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        command = [
            "mvn",
            "--batch-mode",
            "--quiet",
            "--file",
            str(HERE),
            goal,
            f"-DoutputDirectory={partial}",
        ]
        subprocess.run(command, stdout=sys.stderr, check=True)
        partial.rename(jars)
    return Java(jars)


def compare(folder: Path, binary: Path, java: Java | None, plan: Plan) -> None:
    limits = comparison.limits(folder, plan)
    ours: Figures = {}
    theirs: Figures = {}
    try:
        our_plan = dataclasses.replace(plan, warm_up_s=min(plan.warm_up_s, RAFTLINE_WARM_UP_S))
        comparison.measure(lambda: Raftline(folder, binary), java, our_plan, ours)
        if java:
            comparison.measure(lambda: Kafka(folder, java), java, plan, theirs)
    finally:
        rows = report.compared(limits, ours, theirs, plan.many_partitions)
        print(f"{machine.describe()}.", *([f"{java.describe()}."] if java else []))
        print(report.describe_limits(limits), report.table(rows), sep="\n\n")
        (folder / "figures.json").write_text(
            json.dumps({"limits": limits, "raftline": ours, "kafka": theirs})
        )
        if theirs:
            (folder / "performance.svg").write_text(chart(rows))
            comparison.note(f"the chart is {folder / 'performance.svg'}")


def report_pair(folder: Path, rounds: list[paired.Round], titles: tuple[str, str], java: Java | None) -> None:
    print(f"{machine.describe()}.", *([f"The tools are those of {java.describe()}."] if java else []))
    print(f"Each figure is a median over {len(rounds)} round(s), and each ratio is taken within a round.")
    print("", paired.table(rounds, *titles), sep="\n")
    (folder / "paired.json").write_text(json.dumps([dataclasses.asdict(one) for one in rounds]))


def main() -> None:
    arguments = parse_arguments()
    # As with Ctrl-C, the servers are killed and their data is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, plan = arguments.folder.resolve(), QUICK_PLAN if arguments.quick else Plan()
    folder.mkdir(parents=True, exist_ok=True)
    binary = arguments.binary.resolve() if arguments.binary else build()
    java = None if arguments.no_kafka or arguments.scale else fetch_kafka()
    if arguments.tls:
        rounds = paired.measure_tls(folder, binary, java, QUICK_PLAN if arguments.quick else TLS_PLAN)
        print(f"With TLS the client is a user with ACLs, who logs in by {MECHANISM} or a password.")
        report_pair(folder, rounds, ("Without TLS", "With TLS"), java)
        return
    if arguments.against:
        earlier, plan = arguments.against.resolve(), QUICK_PLAN if arguments.quick else BUILDS_PLAN
        rounds = paired.measure_builds(folder, earlier, binary, java, plan)
        report_pair(folder, rounds, ("Earlier", "This build"), java)
        return
    if not arguments.scale:
        compare(folder, binary, java, plan)
        return
    rows = list(scale.measure(folder, binary, plan, QUICK_SIZES if arguments.quick else scale.Sizes()))
    print(f"{machine.describe()}.", report.table(rows), sep="\n\n", flush=True)
    if not arguments.binary:
        size = ["10", "1000"] if arguments.quick else []
        subprocess.run(
            ["cargo", "bench", "--locked", "--bench", "metadata", "--", *size], cwd=ROOT, check=True
        )


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
