"""Faults of processes, the network and whole disks.

Each starts with a healthy cluster, undoes its harm, and says what it did. Where the cluster promises to
carry on, the fault lasts until it has.
"""

import shutil
import signal
from collections.abc import Callable

from cluster import DISK_RESERVE
from commands import run, wait_for
from node import Node
from scene import Scene
from workload import QUEUE, TOPICS

Fault = Callable[[Scene], str]


def kill_broker(scene: Scene) -> str:
    return _kill(scene, [scene.mortal(scene.cluster.brokers)])


def kill_active_controller_and_a_broker(scene: Scene) -> str:
    controller = scene.cluster.active_controller()
    if controller in scene.witnesses:
        controller = scene.mortal(scene.cluster.controllers)
    return _kill(scene, [controller, scene.mortal(scene.cluster.brokers)])


def kill_quorum(scene: Scene) -> str:
    return _kill(scene, [node for node in scene.cluster.controllers if node not in scene.witnesses])


def _kill(scene: Scene, nodes: list[Node]) -> str:
    for node in nodes:
        node.kill()
    scene.workload.wait_for_progress()
    for node in nodes:
        node.start()
    return str(nodes)


def cut_power(scene: Scene) -> str:
    """To every node at once."""
    nodes = [node for node in scene.cluster.nodes if node not in scene.witnesses]
    for node in nodes:
        node.signal(signal.SIGKILL)
    for node in nodes:
        node.disk.cut_power()
    for node in scene.random.sample(nodes, len(nodes)):
        node.kill()
        node.disk.restore_power()
        node.start()
    return str(nodes)


def rolling_restart(scene: Scene) -> str:
    nodes = [node for node in scene.cluster.nodes if node not in scene.witnesses]
    for node in scene.random.sample(nodes, len(nodes)):
        scene.cluster.wait_until_healthy()
        node.stop()
        node.start()
    return str(nodes)


def freeze_leader(scene: Scene) -> str:
    broker = scene.leader()
    broker.signal(signal.SIGSTOP)
    scene.workload.wait_for_progress()
    broker.signal(signal.SIGCONT)
    return str(broker)


def freeze_active_controller(scene: Scene) -> str:
    controller = scene.cluster.active_controller()
    controller.signal(signal.SIGSTOP)
    _fail_over_without(scene, controller)
    controller.signal(signal.SIGCONT)
    return str(controller)


def isolate_active_controller(scene: Scene) -> str:
    """From the other controllers. The brokers can still reach it, and must leave it."""
    controller = scene.cluster.active_controller()
    _cut(controller, scene.others(controller))
    _fail_over_without(scene, controller)
    _reconnect(scene)
    return str(controller)


def _fail_over_without(scene: Scene, controller: Node) -> None:
    """A broker's death takes a decision, which shows that the other controllers make them."""
    _kill(scene, [scene.mortal(scene.cluster.brokers)])
    scene.cluster.active_controller(scene.others(controller))


def cut_leader_from_followers(scene: Scene) -> str:
    return _cut_from_other_brokers(scene, scene.leader())


def cut_queues_coordinator(scene: Scene) -> str:
    """A queue's writes come to its coordinator from the other brokers, so its partition falls idle."""

    def find() -> Node | None:
        coordinator = scene.cluster.ask(f"group describe {QUEUE}").get("coordinator")
        return next((node for node in scene.cluster.brokers if node.id == coordinator), None)

    return _cut_from_other_brokers(scene, wait_for("the queue's coordinator", find))


def _cut_from_other_brokers(scene: Scene, broker: Node) -> str:
    _cut(broker, scene.others(broker))
    scene.workload.wait_for_progress()
    _reconnect(scene)
    return str(broker)


def cut_broker_from_controllers(scene: Scene) -> str:
    """Its clients and followers still reach it, and it does not learn that it has been deposed."""
    broker = scene.leader()
    _cut(broker, scene.cluster.controllers)

    def is_fenced() -> bool:
        brokers = scene.cluster.ask("cluster status", scene.cluster.controllers).get("brokers", [])
        return any((known["id"], known["state"]) == (broker.id, "fenced") for known in brokers)

    wait_for(f"{broker} to be fenced", is_fenced)
    scene.workload.wait_for_progress()
    _reconnect(scene)
    return str(broker)


def deafen_broker(scene: Scene) -> str:
    """What it sends to the other nodes arrives, and nothing comes back.

    Nobody can tell it that it has been deposed, and librdkafka asks only the brokers that it is connected
    to. So it must be a broker whose clients have business with the others too.
    """

    def candidates() -> list[Node]:
        leaders = [{partition["leader"] for partition in scene.cluster.partitions(topic)} for topic in TOPICS]
        return [node for node in scene.cluster.brokers if {node.id} not in leaders]

    broker = scene.random.choice(wait_for("a broker that leads no whole topic", candidates))
    scene.workload.wait_for_progress()
    broker.host.ignore(node.host for node in scene.cluster.nodes if node is not broker)
    scene.workload.wait_for_progress()
    _reconnect(scene)
    return str(broker)


def _cut(node: Node, others: list[Node]) -> None:
    node.host.ignore(other.host for other in others)
    for other in others:
        other.host.ignore([node.host])


def _reconnect(scene: Scene) -> None:
    for node in scene.cluster.nodes:
        node.host.reconnect()


def fill_disk_to_the_reserve(scene: Scene) -> str:
    broker = scene.leader()
    broker.disk.fill(leaving=DISK_RESERVE // 2)
    _wait_until_it_gives_way(scene, broker)
    broker.disk.free()
    return str(broker)


def hang_leaders_disk(scene: Scene) -> str:
    broker = scene.leader()
    with broker.sick_with("HungSyncs"):
        _wait_until_it_gives_way(scene, broker)
    return str(broker)


def set_leaders_clock_ahead(scene: Scene) -> str:
    broker = scene.leader()
    with broker.sick_with("YearAhead"):
        _wait_until_it_gives_way(scene, broker)
    return str(broker)


def _wait_until_it_gives_way(scene: Scene, broker: Node) -> None:
    def leads_nothing() -> bool:
        known = scene.cluster.ask("cluster status").get("brokers", [])
        return any(b["id"] == broker.id and b["ailment"] and b["leaders"] == 0 for b in known)

    wait_for(f"{broker} to give way", leads_nothing)
    scene.workload.wait_for_progress()


def hang_active_controllers_disk(scene: Scene) -> str:
    controller = scene.cluster.active_controller()
    with controller.sick_with("HungSyncs"):
        _kill(scene, [scene.mortal(scene.cluster.brokers)])
        wait_for(f"{controller} to give way", lambda: scene.cluster.active_controller() is not controller)
    return str(controller)


def put_directory_back(scene: Scene) -> str:
    """All brokers that may be killed go down together, and the one with the older copy returns first."""
    broker = scene.mortal(scene.cluster.brokers)
    copy = broker.log.with_suffix(".copy")
    broker.signal(signal.SIGSTOP)
    shutil.copytree(broker.data, copy)
    broker.signal(signal.SIGCONT)
    scene.workload.wait_for_progress()
    others = [node for node in scene.others(broker) if node not in scene.witnesses]
    for node in [broker, *others]:
        node.kill()
    broker.wipe()
    shutil.move(copy, broker.data)
    run("sync", "--file-system", broker.data)
    broker.start()
    wait_for(f"{broker} to answer", lambda: scene.cluster.answers(broker))
    for node in others:
        node.start()
    return str(broker)


def fill_disks_to_the_brim(scene: Scene) -> str:
    """Something else takes the reserve too. A node whose write fails must stop, and say why."""
    nodes = [scene.mortal(scene.cluster.controllers), scene.mortal(scene.cluster.brokers)]

    def has_controller_stopped() -> bool:
        for node in nodes:
            node.disk.fill(leaving=0)
        scene.cluster.ask("topic create passing --partitions 20")
        scene.cluster.ask("topic delete passing")
        return nodes[0].has_exited()

    wait_for(f"{nodes[0]} to stop", has_controller_stopped)
    stopped = []
    for node in nodes:
        if node.has_exited():
            node.expect_refusal("No space left")
            stopped.append(node)
        else:
            node.kill()
        node.disk.free()
        node.start()
    return f"{nodes}, of which {stopped} stopped"


FAULTS: list[Fault] = [
    kill_broker,
    kill_active_controller_and_a_broker,
    kill_quorum,
    cut_power,
    rolling_restart,
    freeze_leader,
    freeze_active_controller,
    isolate_active_controller,
    cut_leader_from_followers,
    cut_queues_coordinator,
    cut_broker_from_controllers,
    deafen_broker,
    fill_disk_to_the_reserve,
    fill_disks_to_the_brim,
    hang_leaders_disk,
    hang_active_controllers_disk,
    set_leaders_clock_ahead,
    put_directory_back,
]
