"""The marks on waiting time. Nothing here waits: the queue's own record of time is moved back."""

import struct

import pytest

from celery_watermarks import QueueSaturated
from celery_watermarks.records import Death
from celery_watermarks.store import leasing
from celery_watermarks.store.keys import TICKS_PER_SECOND
from tests.store.flowing import QUEUE, throttle

# As in lua/include/drain.lua, and the positions of its times.
OUTFLOW, TIMES = struct.Struct("<ddddddddd"), (0, 3, 7)
# Long beside the time that a test's own steps take, even on a busy machine.
SLOW = 60


def let_pass(queue, seconds):
    client, meta = queue.client, queue.key("meta")
    client.hdel(meta, "pass")
    if packed := client.hget(meta, "outflow"):
        fields = [
            one - 1000 * seconds * (n in TIMES) for n, one in enumerate(OUTFLOW.unpack(packed))
        ]
        client.hset(meta, "outflow", OUTFLOW.pack(*fields))


def age_backlog(queue, seconds):
    for id in queue.client.zrange(queue.key("ready"), 0, -1):
        queue.client.zincrby(queue.key("ready"), -seconds * TICKS_PER_SECOND, id)
    let_pass(queue, seconds)


def work(queue, waves, slots=5, seconds=SLOW, bury=False):
    """So many slots each finish a task in that many seconds, and leave nothing ready."""
    queue.send_many((waves + 1) * slots, "work")
    queue.claim(slots)
    for _ in range(waves):
        let_pass(queue, seconds)
        if bury:
            leases = queue.leases.pop("work")
            queue.store.leasing.settle(leasing.burial(one, Death("failed")) for one in leases)
        queue.claim(slots, done=[] if bury else ["work"] * slots)


@pytest.mark.parametrize("bury", [False, True], ids=["acks", "burials"])
def test_work_gets_in_as_far_as_the_workers_can_clear_it_in_time(flowing, bury):
    queue = flowing(hard_wait=10 * SLOW + 5, overflow="drop-head")
    work(queue, waves=4, bury=bury)
    let_pass(queue, 2 * SLOW)

    assert queue.fill() == pytest.approx(51, abs=1)
    with pytest.raises(QueueSaturated, match="longer than the 605 s that 'hard_wait'") as refusal:
        queue.send()
    assert (refusal.value.reason, refusal.value.can_fit) == ("wait", True)
    status = queue.status()
    assert (status.state, status.dead) == ("saturated", 20 * bury)
    assert status.expected_wait == pytest.approx(status.ready * SLOW / 5, rel=0.05)
    assert status.episode_since


def test_the_estimate_follows_a_fleet_that_has_halved(flowing):
    queue = flowing(hard_wait=10 * SLOW)
    work(queue, waves=4, slots=10)
    queue.claim(done=["work"] * 10)
    work(queue, waves=30)

    assert queue.fill() == pytest.approx(51, abs=2)


def test_retry_after_is_the_time_to_get_back_under_the_mark_with_jitter(flowing):
    queue, waits = flowing(hard_wait=2 * SLOW), set()
    work(queue, waves=3)
    queue.fill()

    for _ in range(20):
        with pytest.raises(QueueSaturated) as refusal:
            queue.send()
        waits.add(refusal.value.retry_after)

    assert len(waits) > 5
    assert 12 <= min(waits) <= max(waits) <= 37


def test_only_ready_work_at_its_priority_or_better_is_ahead(flowing):
    queue = flowing(hard_wait=2 * SLOW)
    work(queue, waves=3)
    queue.send_many(100, fields={"lane": 2})
    queue.send_many(100, fields={"due_ms": 10**13})
    queue.send_many(100, ordering_key="k")
    queue.send_many(100, throttles=throttle(concurrency=1))

    assert queue.fill(fields={"lane": 2}) == 0
    assert queue.fill(5, fields={"lane": 2, "due_ms": 10**13}) == 5
    assert queue.fill() == pytest.approx(9, abs=1)
    assert queue.fill(5, admission="body") == 5


def test_for_a_tenant_only_what_its_turns_put_first_is_ahead(flowing):
    queue = flowing(hard_wait=12 * SLOW, tenant_weights={"double": 2})
    work(queue, waves=3)
    queue.send_many(500, admission="outbox", tenant="import")

    assert queue.fill(tenant="import") == 0
    assert queue.status().state != "saturated"
    assert queue.fill(tenant="light") == pytest.approx(30, abs=1)
    assert queue.fill(tenant="double") == pytest.approx(30, abs=1)
    assert queue.fill() == pytest.approx(12, abs=1)


@pytest.mark.parametrize("history", ["none", "too few tasks", "scaled to zero", "stalled"])
def test_without_an_estimate_work_gets_in_until_the_oldest_has_waited_that_long(flowing, history):
    queue = flowing(hard_wait=100 * SLOW)
    if history != "none":
        work(queue, waves=1 if history == "too few tasks" else 4)
    if history == "scaled to zero":
        queue.claim(done=["work"] * 5)
    if history == "stalled":
        queue.send_many(2)
        queue.claim(1)
        let_pass(queue, 4 * SLOW)

    assert queue.fill(600) == 600
    assert queue.status().expected_wait is None
    age_backlog(queue, 100 * SLOW + 1)
    assert queue.fill() == 0
    assert queue.fill(3, fields={"lane": 0.5}) == 3


def test_the_silence_of_a_deploy_is_not_taken_for_slow_work(flowing):
    queue = flowing(hard_wait=10 * SLOW + 5)
    work(queue, waves=4)
    queue.send_many(2, "work")
    queue.claim(1)
    let_pass(queue, 100 * SLOW)
    queue.claim(done=["work"] * 6)
    queue.claim(done=["work"])
    work(queue, waves=3)

    assert queue.fill() == pytest.approx(51, abs=2)


def test_soft_wait_paces_and_opens_an_episode_that_closes_at_half_of_it(flowing):
    queue = flowing(soft_wait=4 * SLOW + 5)
    work(queue, waves=3)

    assert queue.fill(admission="paced") == pytest.approx(21, abs=1)
    assert queue.fill(20) == 20
    assert (queue.status().state, queue.status().counters["episodes"]) == ("soft", 1)
    queue.store.queues.purge(QUEUE)
    assert (queue.status().state, queue.status().episode_since) == ("ok", None)
