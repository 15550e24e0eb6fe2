"""The end of a run: everything that anyone saw, and every disk, goes to the checker."""

from cluster import Cluster
from commands import run
from history import History, Sighting, parse
from raftline_testing.waiting import Failure
from workload import TOPICS, Workload


def sightings(text: str) -> list[Sighting]:
    return [parse(line) for line in text.splitlines()]


def audit(cluster: Cluster, workload: Workload) -> None:
    """Stops the cluster."""
    for writer in workload.writers:
        writer.finish()
    cluster.wait_until_healthy()
    reads = {}
    for topic in TOPICS:
        reads[topic] = sightings(
            run(*cluster.command(f"consume {topic} --from-beginning --until-end --json"))
        )
        workload.finish_readers(topic, {seen.partition: seen.offset + 1 for seen in reads[topic]})
    workload.finish_worker(reads["kept"])
    for node in cluster.brokers + cluster.controllers:
        node.stop()

    for topic, (keeps, _) in TOPICS.items():
        history = History(keeps, workload.sent(topic))
        history.add_copy(f"the last read of {topic}", reads.pop(topic))
        for node in cluster.brokers:
            place = ["--data-dir", node.data, "--names-from", cluster.controllers[0].data]
            dump = run(cluster.binary, "log", "dump", topic, "--json", *place)
            history.add_copy(f"{topic} on {node}", sightings(dump))
        for reader in workload.readers + workload.members:
            if reader.topic == topic:
                seen = sightings(reader.output.read_text())
                history.add_reader(reader.name, seen, may_rewind=bool(reader.group))
        for writer in workload.writers:
            if writer.topic == topic:
                history.add(f"a receipt of {writer.name}", sightings(writer.output.read_text()))
        history.check_order()

    for log in cluster.work.glob("*.log"):
        if "panicked" in log.read_text(errors="replace"):
            raise Failure(f"there is a panic in {log.name}")
