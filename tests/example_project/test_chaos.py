"""Orders are taken while Redis, the relay and the workers are killed at random."""

import json
import random
import time
from collections import Counter

import pytest

from tests.support.waiting import wait_for

long = [pytest.mark.long, pytest.mark.timeout(1_800)]


@pytest.mark.parametrize(
    ("database", "committed", "seconds"),
    [
        ("sqlite", 120, 6),
        pytest.param("sqlite", 2_000, 60, marks=long),
        pytest.param("postgresql", 2_000, 60, marks=long),
    ],
)
def test_each_committed_order_gets_one_receipt(make_shop, server, database, committed, seconds):
    shop = make_shop(database)
    starters = {
        "relay": lambda: shop.start_command("watermarks_relay"),
        "prefork worker": lambda: shop.start_worker("--concurrency=2", "--loglevel=INFO"),
        "solo worker": lambda: shop.start_worker("--pool=solo", "--loglevel=INFO"),
    }
    running = {name: start() for name, start in starters.items()}
    running["relay"].wait_for_log("Relaying the outbox")
    orders = committed * 5 // 4
    customers = shop.start("-m", "tests.example_project.customers", str(orders), str(seconds))

    kills = Counter()
    while not kills or "Nearly done" not in customers.log():
        assert customers.popen.poll() in (None, 0), customers.log()
        for victim in random.sample(["redis", *running], 4):
            # To kill a process that is still starting would show nothing.
            if victim != "redis":
                running[victim].wait_for_log("Relaying" if victim == "relay" else "ready.")
            time.sleep(random.uniform(0.3, 2))
            kills[victim] += 1
            if victim == "redis":
                server.kill()
                time.sleep(random.uniform(0, 0.5))
                server.start()
            else:
                running[victim].kill()
                running[victim] = starters[victim]()

    wait_for(lambda: not customers.is_alive(), 120 + seconds * 8, running["solo worker"].log)
    print(dict(kills), customers.log())
    assert json.loads(customers.log().splitlines()[-1]) == {
        "committed": committed,
        "rolled back": committed // 4,
        "receipts per order": {"1": committed},
        "ledger entries per order": {"1": committed},
        "inbox entries": 2 * committed,
        # A receipt, its email and a ledger entry; and however a relay died, one message for each.
        "outbox rows": 3 * committed,
        "messages stored": 3 * committed,
        "dead letters": 0,
    }
