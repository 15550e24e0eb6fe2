"""Books one partition of `orders` in transactions, from its group's offset to its end.

Arguments: the brokers, the partition, and librdkafka's settings as KEY=VALUE. An order becomes two entries in
`ledger` and two new values in `balances`. Each transaction is preceded by chance by a wrong one that aborts.
"""

import random
import sys
from collections import Counter
from typing import Any

from confluent_kafka import Producer, TopicPartition

from clients import consumer, read_all, settings, take
from raftline_testing.waiting import DEADLINE

ORDERS_AT_ONCE, BALANCE_PARTITIONS = 10, 6


def main(bootstrap: str, teller: int, login: dict[str, Any]) -> None:
    producer = Producer(settings(bootstrap, login | {"transactional_id": f"teller-{teller}"}))
    producer.init_transactions(DEADLINE)
    balances: Counter[bytes] = Counter()
    for record in read_all(bootstrap, "balances", BALANCE_PARTITIONS, group_id="tellers", **login):
        balances[record.key() or b""] = int(record.value() or 0)
    reader, partition = consumer(bootstrap, "tellers", **login), TopicPartition("orders", teller)
    position = max(reader.committed([partition], DEADLINE)[0].offset, 0)
    _, end = reader.get_watermark_offsets(partition, DEADLINE)
    reader.assign([TopicPartition("orders", teller, position)])
    while position < end:
        if random.random() < 0.2:
            producer.begin_transaction()
            producer.produce("ledger", key=f"{teller} 0", value="1000000")
            producer.flush(DEADLINE)
            producer.abort_transaction(DEADLINE)
        producer.begin_transaction()
        for order in take(reader, min(ORDERS_AT_ONCE, end - position)):
            payer, payee, amount = map(int, (order.value() or b"").split())
            for account, change in ((payer, -amount), (payee, amount)):
                key = f"{teller} {account}".encode()
                balances[key] += change
                producer.produce("ledger", key=key, value=str(change))
                producer.produce("balances", key=key, value=str(balances[key]))
            position += 1
        done = [TopicPartition("orders", teller, position)]
        producer.send_offsets_to_transaction(done, reader.consumer_group_metadata(), DEADLINE)
        producer.commit_transaction(DEADLINE)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), dict(setting.split("=", 1) for setting in sys.argv[3:]))
