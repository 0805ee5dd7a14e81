"""`flow/short_take.lua` and `flow/short_forget.lua` must act as the general code does."""

import random
import shutil

import msgpack
import pytest

from celery_watermarks.store import leasing, scripts
from tests.store.flowing import QUEUE, Flowing, throttle

TENANTS = ["a", "a", "a", "b", "bb", "c", "d", "e"]
# Each is a case that the twins must leave to the general code, or tell from one.
ODD_SENDS = {
    "none": {"tenant": "a"},
    "later lane": {"tenant": "a", "fields": {"lane": 2}},
    "finer lane": {"tenant": "b", "fields": {"lane": 0.5}},
    "exempt": {"tenant": "b", "admission": "outbox"},
    "overdrawn": {"tenant": "c", "admission": "body"},
    "ordered": {"tenant": "c", "ordering_key": "k"},
    "unique": {"tenant": "d", "unique_key": "u"},
    "throttled": {"tenant": "d", "throttles": throttle(concurrency=1)},
    "no tenant": {"ordering_key": "k"},
    "plain": {},
}


@pytest.fixture
def do_without_twins(tmp_path, monkeypatch):
    def do_without():
        lua = shutil.copytree(scripts._LUA, tmp_path / "lua")
        for file, name in (("short_take", "take_short"), ("short_forget", "forget_short")):
            declining = f"local function {name}()\n  return false\nend\n"
            (lua / f"include/flow/{file}.lua").write_text(declining)
        monkeypatch.setattr(scripts, "_LUA", lua)
        scripts.script.cache_clear()

    yield do_without
    scripts.script.cache_clear()


def stored(queue):
    """All of flow control, less what tells the time. The turns are in their order."""
    client = queue.client
    records = {
        f: msgpack.unpackb(packed) for f, packed in client.hgetall(queue.key("flow")).items()
    }
    for record in records.values():
        record.pop("place", None)
        record.pop("position", None)
        record.pop("timer", None)
        record.setdefault("delivered", False)
        record["turn"] = record.get("turn", "")[:19]
        if record.get("stage") != "leased":
            record.pop("ready_at", None)
    members = [
        member[:25] + member[40:] if member.startswith(b"tR") else member.rpartition(b"\0")[2]
        for member in client.zrange(queue.key("lines"), 0, -1)
        if not member.startswith(b"tG")
    ]
    totals = (client.hget(queue.key("meta"), "flow") or b"")[:40]
    ranked = client.zrange(queue.key("tenants"), 0, -1, withscores=True)
    return records, members, totals, ranked, set(client.zrange(queue.key("flow_leased"), 0, -1))


def live_through(queue, odd):
    """What each step gave, and left in Redis."""
    chance, steps, names = random.Random(1), [], iter(range(10_000))
    for _ in range(120):
        held = [name for name, leases in queue.leases.items() if leases]
        done = chance.sample(held, min(len(held), chance.randint(0, 5)))
        if chance.random() < 0.3:
            for _ in range(chance.randint(1, 9)):
                options = odd if chance.random() < 0.15 else {"tenant": chance.choice(TENANTS)}
                queue.send(f"n{next(names)}", **options)
        elif done and chance.random() < 0.1:
            queue.store.leasing.settle([leasing.release(queue.leases[done[0]].pop(), "seen")])
        else:
            claim = queue.ask(chance.randint(0, 8), done, last_lane=chance.choice([1, 10, 10]))
            got = [(message.task_id, message.redelivered) for message in claim.messages]
            steps.append((got, claim.following, claim.needs_idle))
        steps.append(stored(queue))
    return steps


@pytest.mark.parametrize("weights", [{}, {"a": 3, "c": 0.5}], ids=["equal", "weighted"])
@pytest.mark.parametrize("odd", ODD_SENDS.values(), ids=ODD_SENDS)
def test_they_claim_and_forget_as_the_general_code_does(
    make_store, client, do_without_twins, odd, weights
):
    def run(prefix):
        client.config_resetstat()
        store = make_store(watermarks={QUEUE: {"tenant_weights": weights}}, global_keyprefix=prefix)
        steps = live_through(Flowing(store, client), odd)
        return steps, client.info("commandstats")["cmdstat_hget"]["calls"]

    short, few = run("short:")
    do_without_twins()
    general, many = run("general:")

    assert short == general
    # Only the general code reads each message on its own.
    assert few < many
