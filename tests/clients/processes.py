"""The commands that start each client. `install` builds what they name."""

import sys
from collections.abc import Sequence
from pathlib import Path

from raftline_testing.cli import TARGET

HERE = Path(__file__).resolve().parent
BUILT = TARGET / "clients"

# Short runs start sooner without the optimising compiler.
JAVA = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
JAVA += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{BUILT}/classes:{BUILT}/jars/*"]

CLIENTS: dict[str, Sequence[object]] = {
    "java": [*JAVA, "Client"],
    "librdkafka": [sys.executable, HERE / "librdkafka.py"],
    "franz-go": [BUILT / "go-clients", "franz-go"],
    "sarama": [BUILT / "go-clients", "sarama"],
    "kafkajs": ["node", HERE / "node" / "client.js"],
}

WORKERS: dict[str, Sequence[object]] = {
    "java": [*JAVA, "Worker"],
    "franz-go": [BUILT / "go-worker"],
    "gRPC": [sys.executable, HERE / "grpc_worker.py"],
}
