"""Every data directory is destroyed under a load of transfers, and the cluster comes back from its store."""

import random
import shutil
import sys
from collections import Counter
from pathlib import Path

from confluent_kafka.admin import AdminClient

from clients import committed, read_all, send, settings
from raftline_testing.secured import SCRAM_512, Login
from raftline_testing.waiting import until
from servers import SecuredStoredCluster

ORDERS, ACCOUNTS, PARTITIONS, TELLERS = 6000, 20, 6, 3
RIGHTS = ["read --topic orders", "read --group tellers", "write --prefixed --transactional-id teller-"]
RIGHTS += [f"write --topic {topic}" for topic in ("ledger", "balances")]


def start_tellers(cluster, spawn):
    login = Login(cluster.certs, "teller").arguments("librdkafka")
    script = Path(__file__).parent / "teller.py"
    return [spawn(sys.executable, script, cluster.bootstrap, index, *login) for index in range(TELLERS)]


def progress(cluster):
    return committed(AdminClient(settings(cluster.bootstrap, cluster.admin.librdkafka())), "tellers")


def audit(cluster, orders):
    """The books must show exactly the orders that the group has committed. Returns how many that is."""
    done, login = progress(cluster), cluster.admin.librdkafka()
    expected, booked = Counter(), Counter()
    for teller in range(TELLERS):
        for payer, payee, amount in orders[teller::TELLERS][: done.get(teller, 0)]:
            expected[f"{teller} {payer}"] -= amount
            expected[f"{teller} {payee}"] += amount
    entries = read_all(cluster.bootstrap, "ledger", PARTITIONS, **login)
    for entry in entries:
        booked[entry.key().decode()] += int(entry.value())
    balances = read_all(cluster.bootstrap, "balances", PARTITIONS, **login)
    assert booked.total() == 0
    assert booked == expected
    assert Counter({one.key().decode(): int(one.value()) for one in balances}) == expected
    assert len(entries) == 2 * sum(done.values())
    return sum(done.values())


def test_the_balances_add_up_the_group_resumes_and_the_users_log_in(tmp_path, minio, spawn):
    dice = random.Random(1)
    orders = [(*dice.sample(range(ACCOUNTS), 2), dice.randrange(1, 1000)) for _ in range(ORDERS)]
    with SecuredStoredCluster(tmp_path / "old", minio).started() as old:
        old.run("cluster", "config", "set", "backup.interval.ms=300ms")
        old.create("orders", TELLERS)
        old.create("ledger", PARTITIONS, ["segment.bytes=4KiB", "local.retention.bytes=0"])
        old.create("balances", PARTITIONS, ["segment.bytes=4KiB", "cleanup.policy=compact"])
        old.enrol("teller", SCRAM_512, *RIGHTS, "read --topic balances")
        records = [
            {"value": " ".join(map(str, order)), "partition": number % TELLERS}
            for number, order in enumerate(orders)
        ]
        send(old.bootstrap, "orders", records, enable_idempotence=True, **old.admin.librdkafka())
        tellers = start_tellers(old, spawn)
        until(lambda: sum(progress(old).values()) >= ORDERS // 5)
        old.run("cluster", "backup")
        until(lambda: sum(progress(old).values()) >= ORDERS // 3)
        old.kill(*old.running)
    for teller in tellers:
        teller.kill()
    for node in old.addresses:
        shutil.rmtree(old.data_dir(node))
    untouched = old.objects()

    with SecuredStoredCluster(tmp_path / "new", minio, brokers=(201, 202)).started() as new:
        report = new.cli().ask("cluster", "restore", "--from", old.url)
        assert [topic["topic"] for topic in report["topics"]] == ["balances", "ledger", "orders"]
        assert ORDERS // 5 <= audit(new, orders) < ORDERS
        new.agree()
        for teller in start_tellers(new, spawn):
            assert teller.wait() == 0, teller.tail()
        assert audit(new, orders) == ORDERS

        until(lambda: not new.cli().ask("cluster", "status")["object_store"]["depends_on"])
        assert old.objects() == untouched
        shutil.rmtree(minio.data / "records" / "old")
        new.kill(*new.running)
        new.start_missing()
        assert audit(new, orders) == ORDERS
