"""Throttles, ordering keys, merged repeats and paused tasks, where time or the marks come into it.

tests/store/test_flow_model.py has the rest.
"""

import json
import time

import pytest

from celery_watermarks import QueueSaturated
from celery_watermarks.records import Allowance
from celery_watermarks.store import leasing, revocations
from tests.store.flowing import QUEUE, throttle
from tests.support.waiting import PATIENCE, wait_for

HOURLY = 1 / 3600
BLOCKERS = {
    "throttle": {"throttles": throttle(rate=HOURLY)},
    "order": {"ordering_key": "k"},
    "pause": {"task": "paused"},
}


@pytest.fixture(params=BLOCKERS)
def blocking(request, flowing):
    """A queue with these limits, and the options of a send that it will block."""

    def make(**limits):
        queue, options = flowing(**limits), BLOCKERS[request.param]
        queue.send("holder", **(options if request.param != "pause" else {}))
        queue.claim()
        queue.store.catalog.pause_task("paused", True)
        return queue, options

    return make


def claim_until(queue, leased):
    def has_them():
        queue.claim()
        return queue.status().leased == leased

    wait_for(has_them)


def in_ms(seconds):
    return int((time.time() + seconds) * 1000)


def test_blocked_work_takes_half_of_the_hard_mark_at_most(blocking):
    queue, blocked = blocking(hard=20, overflow="drop-head")

    assert queue.fill(**blocked) == queue.status().blocked == 10
    with pytest.raises(QueueSaturated, match="would be blocked") as refusal:
        queue.send(**blocked)
    assert (refusal.value.reason, refusal.value.limit) == ("blocked", 10)
    assert ("resume --task" in str(refusal.value)) == ("task" in blocked)
    assert queue.fill(fields={"due_ms": in_ms(60)}, **blocked) == 0
    queue.send(admission="continuation", **blocked)
    queue.send("free", ordering_key="other")
    queue.send("plain")
    assert queue.claim() == ["free", "plain"]


def test_a_blocked_message_expires(blocking):
    queue, blocked = blocking()
    queue.send("late", fields={"expires_ms": in_ms(0.3)}, **blocked)

    assert queue.ask().due_in <= 0.31
    wait_for(lambda: not queue.claim() and queue.status().dead)
    assert [one.reason for one in queue.store.letters.of_queue(QUEUE)] == ["expired"]
    assert queue.status().blocked == 0


def test_a_revoke_frees_a_blocked_message_and_spends_no_start(blocking):
    queue, blocked = blocking()
    for name in ("stays", "revoked"):
        queue.send(name, **blocked)

    queue.store.queues.revoke(["revoked"])
    revocations.bring_forward(queue.store.session, [QUEUE])

    assert [(one.task_id, one.revoked) for one in queue.ask().messages] == [("revoked", True)]
    assert queue.status().blocked == 1


def test_a_task_that_was_revoked_before_its_pause_is_not_kept(flowing):
    queue = flowing()
    queue.send("plain")
    queue.send("with a tenant", tenant="a")
    queue.store.queues.revoke(["plain", "with a tenant"])
    queue.store.catalog.pause_task("t", True)

    assert [one.revoked for one in queue.ask().messages] == [True, True]


def test_a_pause_reaches_a_backlog_in_bounded_steps_and_keeps_its_order(flowing):
    queue = flowing()
    names = [str(n) for n in range(600)]
    queue.store.publishing.publish([queue.message(name, task="päused 1") for name in names])
    queue.send("free")
    queue.store.catalog.pause_task("päused 1", True)

    assert [queue.claim(4) for _ in range(3)] == [[], [], ["free"]]
    queue.store.catalog.pause_task("päused 1", False)
    assert [name for _ in range(6) for name in queue.claim()] == names


def test_a_rate_lets_its_burst_through_and_says_when_the_next_may_start(flowing):
    queue = flowing()
    queue.send_many(5, "x", throttles=throttle(rate=0.1, burst=3))

    claim = queue.ask()

    assert (len(claim.messages), claim.following) == (3, None)
    assert 5 < claim.due_in <= 10.001
    assert queue.status().blocked == 2


def test_a_throttled_message_goes_only_to_a_consumer_that_can_start_it(flowing):
    queue = flowing()
    queue.send("plain")
    queue.send_many(3, "throttled", throttles=throttle(concurrency=9))

    claim = queue.ask(idle=1)

    assert ([one.task_id for one in claim.messages], claim.needs_idle) == (["plain"], True)
    assert queue.claim(idle=0) == []
    assert queue.claim(idle=2) == ["throttled"] * 2


def test_a_task_that_waits_for_one_throttle_holds_no_slot_of_another(flowing):
    queue, slot = flowing(), throttle("account", concurrency=1)
    queue.send_many(3, "both", throttles=slot + throttle(rate=HOURLY))
    queue.send("one", task="other", throttles=slot)

    assert queue.claim() == ["both"]
    assert queue.claim(done=["both"]) + queue.claim() == ["one"]


def test_the_last_worker_to_start_sets_the_numbers_of_every_key_s_backlog(flowing):
    queue = flowing()
    for key in range(150):
        queue.send_many(2, "x", throttles=throttle(key=str(key), rate=HOURLY))
    assert len(queue.claim(400)) == 150

    def declare(rate, started_at):
        queue.store.throttles.declare(QUEUE, {"crm": Allowance(rate)}, (), started_at)

    declare(1000, started_at=2)
    declare(HOURLY, started_at=1)

    claim_until(queue, leased=300)


def test_an_override_of_a_throttle_ends_by_itself(flowing):
    queue = flowing()
    queue.send_many(2, "x", throttles=throttle(concurrency=2))
    throttles = queue.store.throttles

    assert throttles.override([QUEUE, "other"], "crm", {"concurrency": 0}, 60) == [QUEUE]
    assert queue.claim() == []
    [shown] = throttles.of([QUEUE], time.time())
    assert (shown.allowance.concurrency, shown.declared.concurrency) == (0, 2)
    throttles.override([QUEUE], "crm", {"concurrency": 0}, 0.2)

    claim_until(queue, leased=2)
    assert queue.client.hlen(queue.key("throttles")) == 1


def test_a_closed_key_opens_again_and_is_then_forgotten(flowing):
    queue = flowing()
    for key in "ab":
        queue.send(key, throttles=throttle(key=key, rate=1000))
    queue.store.throttles.close(QUEUE, "crm", "a", 60)
    queue.store.throttles.close(QUEUE, "crm", "b", 0.2)

    claim_until(queue, leased=1)
    assert list(queue.leases) == ["b"]
    queue.store.queues.purge(QUEUE)
    queue.claim(done=["b"])
    wait_for(lambda: not queue.claim() and queue.client.hlen(queue.key("flow")) == 1)


def test_an_eta_task_joins_its_key_s_line_when_it_is_due_though_nobody_claims(flowing):
    queue, due = flowing(), in_ms(0.2)
    queue.send("timed", ordering_key="k", fields={"due_ms": due})
    queue.send("far off", ordering_key="k", fields={"due_ms": in_ms(600)})
    wait_for(lambda: queue.store.catalog.read().now * 1000 > due)
    queue.send("after", ordering_key="k")

    assert queue.claim() == ["timed"]
    assert queue.claim(done=["timed"]) == ["after"]


def test_a_message_that_gets_its_keys_late_keeps_its_place_and_its_starts(flowing):
    queue = flowing()
    queue.send("late")
    queue.send_many(2, "keyed", ordering_key="k")
    queue.claim(2)

    keyed = queue.message("late", ordering_key="k")
    queue.store.leasing.settle([leasing.keying(queue.leases["late"].pop(), keyed)])

    assert queue.claim() == []
    [message] = queue.ask(done=["keyed"]).messages
    assert message.task_id == "late"
    assert (message.has_keys, message.redelivered, message.suspect) == (True, False, False)


def test_a_repeat_merges_on_a_full_queue_and_is_held_to_its_newest_keys(flowing):
    queue = flowing(hard=2)
    queue.send("holder", ordering_key="new")
    queue.send("first", unique_key="u", ordering_key="old")

    assert queue.send("second", unique_key="u", ordering_key="new") == ["first"]
    assert queue.claim() == ["holder"]
    assert queue.claim(done=["holder"]) == ["first"]


def test_a_repeat_does_not_put_the_first_off_by_its_eta(flowing):
    queue = flowing()
    queue.send("first", unique_key="u")
    repeat = queue.message("second", unique_key="u", fields={"due_ms": in_ms(600)})
    repeat.envelope = b'\x02["t","{\\"eta\\":\\"text\\"}",{"eta":"2100-01-01"}]\n{"eta":"body"}'

    queue.store.publishing.publish([repeat])

    [message] = queue.ask().messages
    assert message.envelope == repeat.envelope.replace(b'"2100-01-01"', b"null")


def test_a_debounce_puts_a_message_off_for_ten_times_its_delay_at_most(flowing):
    queue = flowing()

    def due():
        [(_, score)] = queue.client.zrange(queue.key("flow_scheduled"), 0, 0, withscores=True)
        return score

    queue.send("first", unique_key="u", debounce_ms=60_000)
    first = due()
    wait_for(lambda: queue.send(unique_key="u", debounce_ms=60_000) and due() > first)
    queue.send(unique_key="u", debounce_ms=10**9)

    assert due() == first + 9 * 60_000
    assert queue.claim() == []


def test_other_consumers_hear_of_a_retry_that_a_claim_s_ack_has_scheduled(flowing):
    queue = flowing()
    queue.send("task", ordering_key="k")
    queue.claim()
    queue.send("task", ordering_key="k", fields={"due_ms": in_ms(5)})
    queue.claim()

    with queue.client.pubsub() as sleeper:
        sleeper.subscribe(queue.key("meta"))
        assert sleeper.get_message(timeout=PATIENCE)["type"] == "subscribe"
        assert queue.claim(done=["task"]) == []
        assert sleeper.get_message(timeout=PATIENCE)["type"] == "message"


def test_a_throttled_line_does_not_mix_priorities_that_got_their_keys_late(flowing):
    queue, slot = flowing(), throttle(concurrency=1)
    queue.send_many(3, "low", fields={"lane": 5})
    queue.claim()
    queue.send("high")
    queue.claim()
    for name in ("low", "low", "low", "high"):
        keyed = queue.message(name, throttles=slot)
        queue.store.leasing.settle([leasing.keying(queue.leases[name].pop(0), keyed)])

    assert queue.claim() == ["high"]


def test_many_keys_behind_one_rate_are_blocked_before_any_worker_has_asked(flowing):
    queue = flowing(hard=20)

    for account in range(11):
        queue.send(throttles=throttle(rate=HOURLY) + throttle("each", str(account), concurrency=2))

    assert (queue.status().ready, queue.status().blocked) == (1, 10)


def test_a_sender_without_the_code_is_refused_once_its_task_has_blocked_half(flowing):
    queue = flowing(hard=20)
    queue.fill(11)
    queue.claim()
    for lease in queue.leases.pop(""):
        queue.store.leasing.settle([leasing.keying(lease, queue.message(ordering_key="k"))])
    queue.store.publishing._passes.clear()

    assert queue.fill() == 0
    assert queue.fill(task="other") == 9


def test_a_task_that_needs_two_busy_throttles_gets_them(flowing):
    queue, started = flowing(), []
    slots = {name: throttle(name, concurrency=1) for name in "ab"}
    for name in "ab":
        queue.send_many(20, name, task=name, throttles=slots[name])
    queue.claim()
    queue.send("both", task="both", tenant="x", throttles=slots["a"] + slots["b"])

    for name in "ab" * 8:
        started += queue.claim(done=[name] if queue.leases[name] else []) + queue.claim()

    assert "both" in started
    assert sorted(queue.claim(done=["both"])) == ["a", "b"]


def test_nothing_is_merged_into_a_revoked_task(flowing):
    queue = flowing()
    queue.send("revoked", unique_key="u")
    queue.store.queues.revoke(["revoked"])

    assert queue.send("second", unique_key="u") == []
    assert queue.send("third", unique_key="u") == ["second"]
    revocations.bring_forward(queue.store.session, [QUEUE])
    assert queue.send("fourth", unique_key="u") == ["second"]


def test_a_merge_keeps_the_head_of_its_order_and_what_the_outbox_is_promised(flowing):
    queue = flowing(hard=2, overflow="drop-head")
    keys = {"ordering_key": "k", "unique_key": "u"}
    queue.send("first", throttles=throttle(key="x", concurrency=1), **keys)
    queue.send("second", ordering_key="k")

    queue.send("repeat", "outbox", throttles=throttle(key="y", concurrency=1), **keys)

    assert queue.fill(1, task="other") == 0
    assert queue.claim() == ["first"]


def test_repeats_cannot_grow_past_the_ceiling(flowing):
    queue = flowing(hard_bytes=1000)
    queue.send("first", unique_key="u")
    repeat = queue.message("again", unique_key="u")

    repeat.envelope += b"x" * 1500
    assert queue.store.publishing.publish([repeat]) == ["first"]
    repeat.envelope += b"x" * 1500
    with pytest.raises(QueueSaturated, match="hard_bytes"):
        queue.store.publishing.publish([repeat])


def test_a_pause_reads_a_name_with_escapes_whatever_follows_it(flowing):
    queue, name = flowing(), 'p\u00e4used "now", \\'
    for task in (name, name[:-1]):
        queue.store.catalog.pause_task(task, True)
    for task, arguments in ((name, "()"), (name[:-1], "\ud800")):
        message = queue.message()
        message.envelope = b"\x02%b\n" % json.dumps([task, arguments], separators=",:").encode()
        queue.store.publishing.publish([message])

    assert queue.status().blocked == 2
