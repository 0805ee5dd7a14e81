"""Tenants' turns, and what they leave behind. tests/test_admission.py has their shares of room."""

from collections import Counter

import pytest

from celery_watermarks import QueueSaturated
from tests.store.flowing import QUEUE, throttle


def test_turns_go_by_weight_and_plain_messages_take_theirs_as_one(flowing):
    queue = flowing(tenant_weights={"big": 3, "small": 0.5})
    for tenant in ("big", "usual", "small"):
        queue.send_many(200, tenant=tenant)
    queue.send_many(200, "plain")

    shares = Counter(name for _ in range(55) for name in queue.claim(4))

    assert shares == pytest.approx({"big": 120, "usual": 40, "plain": 40, "small": 20}, abs=1)


def test_a_newcomer_waits_one_round_and_gains_nothing_by_having_been_away(flowing):
    queue = flowing()
    queue.send_many(300, tenant="flood")
    queue.claim(100)
    queue.send_many(50, tenant="new")

    assert sorted(queue.claim(2)) == ["flood", "new"]
    assert Counter(queue.claim(40)) == {"flood": 20, "new": 20}


def test_new_weights_apply_to_the_backlog(flowing):
    queue = flowing()
    for tenant in "ab":
        queue.send_many(100, tenant=tenant)

    queue.store.catalog.override(QUEUE, {"tenant_weights": {"a": 4}}, 60)

    assert Counter(queue.claim(100))["a"] == pytest.approx(80, abs=3)


def test_a_single_send_starts_its_tenant_s_turn_by_its_weight(flowing):
    queue = flowing(tenant_weights={"slow": 0.1})
    for _ in range(20):
        queue.send(tenant="usual")
    queue.send(tenant="slow")

    assert queue.claim().index("slow") in (9, 10)


def test_priority_beats_turns_and_has_lanes_between_celery_s(flowing):
    queue = flowing()
    for name, lane in {"low": 2, "lower by a step": 1 + 1 / 128, "usual": 1, "high": 0.5}.items():
        queue.send(name, fields={"lane": lane}, tenant=name[0])
    queue.send("control", "control", fields={"lane": 0})

    assert queue.ask(1).following == 0.5
    assert queue.claim() == ["high", "usual", "lower by a step", "low"]


@pytest.mark.parametrize("keys", [1, 20], ids=["one line", "a line for each account"])
def test_a_throttle_is_shared_by_tenants_and_not_by_their_lines(flowing, keys):
    queue, served = flowing(tenant_weights={"b": 2}), []
    for n in range(100):
        gates = throttle(concurrency=1) + throttle("account", f"a{n % keys}", concurrency=5)
        queue.send(tenant="a", throttles=gates)
    queue.send_many(100, tenant="b", throttles=throttle(concurrency=1))

    for _ in range(60):
        served += queue.claim(done=served[-1:])

    assert Counter(served) == pytest.approx({"a": 20, "b": 40}, abs=2)


def test_drop_head_drops_from_the_deepest(flowing):
    queue = flowing(hard=20, overflow="drop-head")
    queue.send("first", tenant="heavy")
    queue.send("kept", "outbox", tenant="heavy")
    assert queue.fill(50, tenant="heavy") == 50
    assert queue.fill(8, tenant="light") == 8

    depths = {tenant.name: tenant.depth for tenant in queue.status().tenants}
    dropped = [letter.task_id for letter in queue.store.letters.of_queue(QUEUE)]
    assert depths["light"] == 8
    assert depths["heavy"] + len(dropped) == 52
    assert set(dropped) == {"first", "heavy"}


def test_drop_head_finds_the_deepest_among_thousands_of_small_tenants(flowing):
    queue = flowing(hard=10_003, overflow="drop-head")
    for start in range(0, 10_000, 500):
        messages = [queue.message(tenant=f"small {n}") for n in range(start, start + 500)]
        queue.store.publishing.publish(messages, admitted=True)
    queue.send_many(3, "deepest", admission="ordinary", tenant="deepest")

    queue.send(tenant="newcomer")

    assert [letter.task_id for letter in queue.store.letters.of_queue(QUEUE)] == ["deepest"]


def test_drop_head_takes_nothing_from_a_light_tenant_for_a_deeper_one(flowing):
    queue = flowing(hard=20, overflow="drop-head")
    queue.send(tenant="light")
    queue.send_many(30, admission="outbox", tenant="heavy")

    with pytest.raises(QueueSaturated, match="of tenant 'heavy'"):
        queue.send(tenant="heavy")
    assert queue.status().dead == 0


def test_without_enforcing_a_tenant_s_refusals_are_only_counted(flowing):
    queue = flowing(hard=10, enforce=False)

    assert queue.fill(10, tenant="a") == 10
    assert queue.status().counters["would_refuse"] == 2


def test_what_one_tenant_holds_by_exemption_does_not_saturate_the_queue(flowing):
    queue = flowing(hard=50)
    queue.send_many(300, admission="outbox", tenant="import")

    status = queue.status()

    assert (status.depth, status.state, status.saturation) == (300, "soft", 0.8)


def test_a_tenant_s_scheduled_messages_count_only_if_the_queue_s_do(flowing):
    queue = flowing(hard=10, count_scheduled=False)
    queue.send_many(30, tenant="a", fields={"due_ms": 10**13})

    assert queue.fill(tenant="a") == 8


def test_a_tenant_with_nothing_in_the_queue_takes_no_memory(flowing):
    queue = flowing()
    for n in range(50):
        queue.send(tenant=f"{n} \0 ü")
    queue.send("plain")

    queue.claim(done=queue.claim())

    assert queue.parts() == {"meta", "recent", "history"}
    assert not queue.client.hexists(queue.key("meta"), "flow")


def test_a_tenant_keeps_its_turn_at_a_throttle_when_busy_workers_ask_in_between(flowing):
    queue, served = flowing(), []
    for tenant in "ab":
        queue.send_many(20, tenant=tenant, throttles=throttle(concurrency=1))

    for _ in range(12):
        queue.claim(done=served[-1:], idle=0)
        queue.claim(idle=0)
        served += queue.claim(idle=1)

    assert Counter(served) == {"a": 6, "b": 6}


@pytest.mark.parametrize("admission", ["ordinary", "outbox"])
def test_one_tenant_s_blocked_backlog_gets_no_other_refused(flowing, admission):
    queue, slot = flowing(hard=100), throttle(concurrency=1)

    queue.fill(70, admission=admission, tenant="heavy", throttles=slot)

    with pytest.raises(QueueSaturated) as refusal:
        queue.send(tenant="heavy", throttles=slot)
    assert (refusal.value.reason, refusal.value.tenant) == ("blocked", "heavy")
    assert queue.fill(5, tenant="light", throttles=slot) == 5


def test_a_refusal_at_the_cap_names_it(flowing):
    with pytest.raises(QueueSaturated, match="'tenant_hard'"):
        flowing(tenant_hard=0).send(tenant="a")
