"""A flipped bit in each kind of file."""

from contextlib import suppress
from pathlib import Path
from random import Random

from commands import wait_for
from faults import Fault
from history import KEYS, value_of
from node import Node
from scene import Scene

# The role, the files, and whether the node may refuse to start.
KINDS = {
    "broker_identity": ("broker", "identity", True),
    "journal": ("broker", "journal/*.journal", False),
    "checkpoints": ("broker", "checkpoints/*.entries", False),
    "segment_index": ("broker", "logs/*.index", False),
    "known_controllers": ("broker", "controllers", False),
    "clean_epoch": ("broker", "clean-epoch", False),
    "controller_identity": ("controller", "identity", True),
    "raft_log": ("controller", "raft/log/*.entries", True),
    "raft_state": ("controller", "raft/state/*.entries", True),
    "raft_snapshot": ("controller", "raft/snapshot", True),
    "history": ("controller", "history/*.entries", False),
    "history_index": ("controller", "history-index/**/*", False),
}


def flip(path: Path, position: int, random: Random) -> None:
    with path.open("r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 1 << random.randrange(8)]))


def written(node: Node, pattern: str) -> list[tuple[Path, bytes]]:
    """Journal files end in zeros that mean nothing."""
    paths = [path for path in sorted(node.data.glob(pattern)) if path.is_file()]
    found = []
    for path in paths:
        # A running node may remove it.
        with suppress(FileNotFoundError):
            found.append((path, path.read_bytes().rstrip(b"\0")))
    return [(path, data) for path, data in found if data]


def recent_record(scene: Scene, node: Node, pattern: str) -> tuple[Path, int] | None:
    """Most of a journal is older than the last checkpoint, and is never read again."""
    number = max(0, scene.workload.sent("kept")["rust"] - scene.random.randrange(1, 4 * KEYS))
    value = value_of("rust", number).encode()
    return next(((path, data.find(value)) for path, data in written(node, pattern) if value in data), None)


def rot_in_segment(scene: Scene) -> str:
    """Under a running broker, in a record that all readers have passed. Only the scrub can find it."""
    broker = scene.random.choice(scene.cluster.brokers)
    logs = broker.data / "logs"

    def damage() -> list[str]:
        # A truncation may have left a dead copy of the record as well.
        value = value_of("kafka", scene.random.randrange(scene.workload.sent("kept")["kafka"] // 2)).encode()
        found = []
        for path in broker.data.glob(f"logs/{scene.workload.kept_id}-*.log"):
            if (position := path.read_bytes().rfind(value)) >= 0:
                flip(path, position + scene.random.randrange(len(value)), scene.random)
                found.append(path.name)
        return found

    names = wait_for(f"an old record in a segment of {broker}", damage)
    wait_for(f"{broker} to take {names} out", lambda: not all((logs / name).exists() for name in names))
    return str(broker)


def rot_in(kind: str) -> Fault:
    """Under a stopped node. It either refuses its directory, and rejoins with an empty one, or runs."""
    role, pattern, may_refuse = KINDS[kind]

    def fault(scene: Scene) -> str:
        node = scene.mortal([node for node in scene.cluster.nodes if node.role == role])

        def has_files() -> bool:
            if kind == "history_index":
                # A small history has no index until its controller is asked a question.
                scene.cluster.ask(f"quorum transfer {node.id}")
                scene.cluster.ask("metadata why kept/0", [node])
            elif kind == "raft_snapshot" and not any(node.data.glob(pattern)):
                scene.cluster.ask(f"topic alter kept --set segment.ms={scene.random.randrange(7, 10**4)}d")
            return kind == "clean_epoch" or bool(written(node, pattern))

        wait_for(f"{node} to have {pattern}", has_files)
        # Only a crash leaves the journal in use, and only a clean stop writes `clean-epoch`.
        if kind == "journal" or (kind != "clean_epoch" and scene.random.random() < 0.5):
            node.kill()
        else:
            node.stop()
        path, data = scene.random.choice(written(node, pattern))
        position = scene.random.randrange(len(data))
        if kind == "journal":
            path, position = recent_record(scene, node, pattern) or (path, position)
        flip(path, position, scene.random)
        node.start()
        wait_for(f"{node} to answer or exit", lambda: node.has_exited() or scene.cluster.answers(node))
        outcome = "ran"
        if node.has_exited() and may_refuse:
            node.expect_refusal(f'{path.name}" is damaged')
            scene.cluster.replace_disk(node)
            outcome = "refused it"
        return f"{node} with byte {position} of {path.name} changed, and {outcome}"

    fault.__name__ = f"rot_in_{kind}"
    return fault


ROT: list[Fault] = [rot_in_segment, *map(rot_in, KINDS)]
