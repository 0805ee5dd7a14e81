"""Drives flow control with seeded random steps, beside a model of what may start and what must."""

import itertools
from collections import Counter
from dataclasses import dataclass

import msgpack
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

from celery_watermarks.records import Admission, Allowance, Death, Flow, Outgoing, ThrottleUse
from celery_watermarks.store import leasing, revocations
from celery_watermarks.store.leasing import ClaimRequest, Lease
from celery_watermarks.store.peeking import held_in

QUEUE = "q"
FAR_OFF = 10**13
FIXED_PARTS = {"history", "meta", "recent", "dead", "letters", "untold", "throttles"}
SLOTS = {"all": 2, "each": 1}

tasks = st.sampled_from(["a", "a", "b"])
throttles = st.sampled_from(
    [(), (), (("all", ""),), (("each", "1"),), (("each", "2"),), (("all", ""), ("each", "1"))]
)


def mostly_none(*values):
    return st.sampled_from(["", "", *values])


@dataclass(eq=False)
class Message:
    outgoing: Outgoing
    number: int
    is_due: bool = True
    token: str = ""
    """Set while it is leased."""
    was_claimed: bool = False
    has_lapsed: bool = False
    is_revoked: bool = False

    def __getattr__(self, name):
        return getattr(self.outgoing.flow or Flow(), name)

    @property
    def id(self):
        return self.outgoing.id

    @property
    def order(self):
        return self.ordering_key and (self.tenant, self.ordering_key)

    @property
    def gates(self):
        return [] if self.is_revoked else [(use.name, use.key) for use in self.throttles]


class FlowControl(RuleBasedStateMachine):
    leases = Bundle("leases")
    accepted = Bundle("accepted")

    def __init__(self, store, client):
        super().__init__()
        client.flushall()
        self.store, self.client = store, client
        self.numbers = itertools.count()
        self.held, self.orders, self.paused, self.slots = {}, {}, set(), dict(SLOTS)
        store.catalog.register(QUEUE)
        self.declare()

    def key(self, part):
        return self.store.keys.part(QUEUE, part)

    def declare(self):
        allowances = {name: Allowance(concurrency=most) for name, most in self.slots.items()}
        self.store.throttles.declare(QUEUE, allowances, allowances, next(self.numbers))

    def may_start(self, message):
        running = Counter(gate for one in self.held.values() if one.token for gate in one.gates)
        if message.token or message.is_revoked:
            return not message.token
        return (
            message.is_due
            and message.outgoing.task not in self.paused
            and (not message.order or self.orders[message.order][0] is message)
            and all(running[gate] < self.slots[gate[0]] for gate in message.gates)
        )

    def new(self, task, flow, lane=1, later=False, task_id=None):
        number = next(self.numbers)
        envelope = b'\x02["%b",%d]\n' % (task.encode(), number)
        outgoing = Outgoing(QUEUE, f"m{number}", task_id or f"t{number}", envelope, lane=lane)
        outgoing.task, outgoing.flow, outgoing.due_ms = task, flow, FAR_OFF * later
        return Message(outgoing, number, not later)

    def leave_order(self, message):
        if message in (line := self.orders.get(message.order, [])):
            line.remove(message)

    def remove(self, message):
        self.leave_order(self.held.pop(message.id))

    def holder(self, lease):
        message = self.held.get(lease.id.decode())
        return message if message and message.token == lease.token else None

    def keep_house(self, **meta):
        self.client.hset(self.key("meta"), mapping={"due_at": 0, **meta})
        self.store.leasing.claim([ClaimRequest(QUEUE, 0)])

    @rule(
        target=accepted,
        task=tasks,
        tenant=mostly_none("x", "y"),
        ordering_key=mostly_none("k", "l"),
        unique_key=mostly_none("", "u"),
        gates=throttles,
        lane=st.sampled_from([1, 1, 1, 2, 0.5, 0]),
        later=st.sampled_from([False] * 5 + [True]),
        admission=st.sampled_from([Admission.ORDINARY, Admission.OUTBOX, Admission.BODY]),
    )
    def send(self, task, tenant, ordering_key, unique_key, gates, lane, later, admission):
        uses = tuple(ThrottleUse(name, key, Allowance(concurrency=9)) for name, key in gates)
        message = self.new(task, Flow(tenant, ordering_key, unique_key, 0, uses), lane, later)
        message.outgoing.admission = admission
        firsts = [
            one
            for one in self.held.values()
            if unique_key and not (one.was_claimed or one.is_revoked)
            if (one.outgoing.task, one.tenant, one.unique_key) == (task, tenant, unique_key)
        ]

        duplicates = self.store.publishing.publish([message.outgoing])

        assert duplicates == [one.outgoing.task_id for one in firsts]
        if firsts:
            firsts[0].outgoing.envelope = message.outgoing.envelope
            return multiple()
        self.held[message.id] = message
        if message.order and not later:
            self.orders.setdefault(message.order, []).append(message)
        return message

    @rule(target=accepted, lease=leases, later=st.booleans())
    def retry(self, lease, later):
        if not (message := self.holder(lease)) or message.is_revoked:
            return multiple()
        first, flow = message.outgoing, message.outgoing.flow._replace(unique_key="")
        again = self.new(first.task, flow, first.lane, later, first.task_id)
        self.store.publishing.publish([again.outgoing])
        self.held[again.id] = again
        if again.order:
            self.orders[again.order].insert(1, again)
        self.acknowledge(lease)
        return again

    @rule(target=leases, amount=st.integers(1, 4), finished=st.lists(leases, max_size=2))
    def claim(self, amount, finished=()):
        finished = [lease for lease in dict.fromkeys(finished) if self.holder(lease)]
        for lease in finished:
            self.remove(self.holder(lease))
        acks = map(leasing.acknowledgement, finished)

        [claim] = self.store.leasing.claim([ClaimRequest(QUEUE, amount)], acks)

        for got in claim.messages:
            message = self.held[got.id.decode()]
            assert self.may_start(message)
            assert (got.task_id, got.envelope) == (
                message.outgoing.task_id,
                message.outgoing.envelope,
            )
            self.check_turn(message)
            message.token, message.was_claimed = claim.token, True
        # No worker is left idle while anything may start.
        if claim.following is None and claim.due_in != 0:
            assert not any(map(self.may_start, self.held.values()))
        return multiple(*claim.leases)

    def check_turn(self, message):
        """Priority holds, and so does a tenant's own order, among all that no throttle holds."""

        def lane(one):
            return 0 if one.is_revoked else one.outgoing.lane

        for other in filter(self.may_start, self.held.values()):
            if not other.gates and not other.is_revoked:
                assert lane(other) >= lane(message)
                if (lane(other), other.tenant) == (lane(message), message.tenant):
                    assert other.number >= message.number

    @rule(lease=leases)
    def acknowledge(self, lease):
        self.store.leasing.settle([leasing.acknowledgement(lease)])
        if message := self.held.get(lease.id.decode()):
            self.remove(message)

    @rule(lease=leases)
    def reject(self, lease):
        if message := self.holder(lease):
            self.store.leasing.settle([leasing.burial(lease, Death("rejected"))])
            self.remove(message)

    @rule(lease=leases)
    def release(self, lease):
        self.store.leasing.settle([leasing.release(lease, "unseen")])
        if message := self.holder(lease):
            message.token = ""

    @rule(lease=leases)
    def let_a_lease_lapse(self, lease):
        if (message := self.holder(lease)) and not message.has_lapsed:
            for part in ("leased", "flow_leased"):
                self.client.zadd(self.key(part), {lease.id: 1}, xx=True)
            self.keep_house(watched_at=1, next_suspect_at=0)
            message.token, message.has_lapsed = "", True

    @rule(message=accepted)
    def let_an_eta_come(self, message):
        if message.id not in self.held or message.is_due or message.is_revoked:
            return
        for part in ("scheduled", "flow_scheduled"):
            self.client.zadd(self.key(part), {message.id: 1}, xx=True)
        if not self.client.zscore(self.key("scheduled"), message.id):
            if not self.client.zscore(self.key("flow_scheduled"), message.id):
                return
            entry = msgpack.unpackb(self.client.hget(self.key("flow"), f"e{message.id}"))
            seconds, microseconds = self.client.time()
            # Past every tick that the queue has given out.
            entry["due"] = seconds * 1000 + microseconds // 1000 + 1
            self.client.hset(self.key("flow"), f"e{message.id}", msgpack.packb(entry))
            while self.store.catalog.read().now * 1000 < entry["due"] + 1:
                pass
        self.keep_house()
        message.is_due = True
        if message.order and message not in self.orders.setdefault(message.order, []):
            self.orders[message.order].append(message)

    @rule(task=tasks, paused=st.booleans())
    def pause(self, task, paused):
        assert self.store.catalog.pause_task(task, paused) == ((task in self.paused) != paused)
        (self.paused.add if paused else self.paused.discard)(task)

    @rule(name=st.sampled_from(list(SLOTS)), most=st.integers(1, 3))
    def change_a_throttle(self, name, most):
        self.slots[name] = most
        self.declare()

    @rule(message=accepted)
    def revoke_one_with_keys(self, message):
        is_waiting = message.id in self.held and not message.token and not message.is_revoked
        if is_waiting and (message.order or message.gates):
            self.store.queues.revoke([message.outgoing.task_id])
            revocations.bring_forward(self.store.session, [QUEUE])
            self.client.delete(self.store.keys.revoked)
            self.leave_order(message)
            message.is_revoked = message.is_due = True

    @rule(really=st.sampled_from([False, False, True]))
    def purge(self, really):
        if really:
            waiting = [message for message in self.held.values() if not message.token]
            assert self.store.queues.purge(QUEUE) == len(waiting)
            for message in waiting:
                self.remove(message)

    @invariant()
    def every_message_is_in_one_stage_and_counted_there(self):
        [status] = self.store.queues.describe([QUEUE], None)
        now, found = self.store.catalog.read().now, {}
        for stage in ("ready", "blocked", "leased", "scheduled"):
            found[stage] = [held.id for held in held_in(self.store.session, QUEUE, stage, now)]
            assert getattr(status, stage) == len(found[stage])
        held = self.held.values()
        assert sorted(itertools.chain(*found.values())) == sorted(self.held)
        assert set(found["leased"]) == {message.id for message in held if message.token}
        assert status.bytes == sum(
            1 + len(m.outgoing.task_id) + len(m.outgoing.envelope) for m in held
        )
        depths = Counter(message.tenant for message in held if message.tenant)
        assert {tenant.name: tenant.depth for tenant in status.tenants} == depths

    def teardown(self):
        self.store.queues.purge(QUEUE)
        leases = [Lease(QUEUE, m.id.encode(), m.token) for m in self.held.values() if m.token]
        self.store.leasing.settle(map(leasing.acknowledgement, leases))
        for _ in SLOTS:
            self.store.leasing.claim([ClaimRequest(QUEUE, 0)])
        parts = {key.rpartition(b":")[2].decode() for key in self.client.keys("*{q:*")}
        assert parts <= FIXED_PARTS
        assert not self.client.hexists(self.key("meta"), "flow")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("examples", [20, pytest.param(600, marks=pytest.mark.long)])
def test_flow_control_does_what_the_model_does(make_store, client, examples):
    store = make_store(lease_seconds=3600, delivery_limit=100)

    run_state_machine_as_test(
        seed(1)(lambda: FlowControl(store, client)),
        settings=settings(
            max_examples=examples,
            stateful_step_count=60,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
