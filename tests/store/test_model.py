"""Drives the real scripts with seeded random steps, beside a model that is plainly right."""

import itertools
from dataclasses import dataclass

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

from celery_watermarks import QueueSaturated
from celery_watermarks.records import Admission, Death, Outgoing
from celery_watermarks.store import leasing
from celery_watermarks.store.leasing import ClaimRequest, Lease

HARD, CEILING, HARD_BYTES, DELIVERY_LIMIT = 4, 7, 300, 3
MARKS = {
    "refusing": {"soft": 2, "hard": HARD, "ceiling": CEILING, "hard_bytes": HARD_BYTES},
    "dropping": {"hard": HARD, "ceiling": CEILING, "overflow": "drop-head"},
}
FAR_OFF = 10**13
FIXED_PARTS = {"history", "meta", "recent", "dead", "letters", "untold"}

queues = st.sampled_from(list(MARKS))


@dataclass
class Message:
    outgoing: Outgoing
    order: int
    state: str
    droppable: bool
    token: str = ""
    starts: int = 0
    lapses: int = 0
    stage: str = "waiting"
    is_recorded: bool = False

    @property
    def size(self):
        return 1 + len(self.outgoing.task_id) + len(self.outgoing.envelope)


class Queues(RuleBasedStateMachine):
    leases = Bundle("holds")
    accepted = Bundle("accepted")

    def __init__(self, store, client):
        super().__init__()
        client.flushall()
        self.store, self.client = store, client
        self.numbers = itertools.count()
        self.held = {queue: {} for queue in MARKS}
        self.dead = {queue: {} for queue in MARKS}
        for queue in MARKS:
            store.catalog.register(queue)

    def in_state(self, queue, state):
        messages = [message for message in self.held[queue].values() if message.state == state]
        return sorted(messages, key=lambda message: (message.outgoing.lane, message.order))

    def fits(self, queue, count, size, overdraft):
        used = sum(message.size for message in self.held[queue].values())
        most_bytes = MARKS[queue].get("hard_bytes", 10**9) * (2 if overdraft else 1)
        depth = len(self.held[queue]) + count
        return depth <= (CEILING if overdraft else HARD) and used + size <= most_bytes

    def new(self, queue, admission, lane=1, size=10, later=False):
        number = next(self.numbers)
        lane = 0 if admission is Admission.CONTROL else lane
        outgoing = Outgoing(queue, f"m{number}", "t", b"x" * size, admission, lane, FAR_OFF * later)
        return Message(outgoing, number, "scheduled" if later else "ready", not admission.exempt)

    def publish(self, messages, expected, **flags):
        try:
            self.store.publishing.publish([message.outgoing for message in messages], **flags)
        except QueueSaturated:
            assert not expected
            return multiple()
        assert expected
        for message in messages:
            self.held[message.outgoing.queue][message.outgoing.id] = message
        return multiple(*messages)

    def bury(self, message, reason):
        del self.held[message.outgoing.queue][message.outgoing.id]
        self.dead[message.outgoing.queue][message.outgoing.id] = reason

    def current(self, lease):
        message = self.held[lease.queue].get(lease.id.decode())
        return message if message and message.token == lease.token else None

    def finish(self, lease):
        """An ack counts, whoever holds the message and even if it has been buried."""
        for place in (self.held, self.dead):
            place[lease.queue].pop(lease.id.decode(), None)

    def count_start(self, message):
        message.state, message.droppable = "ready", False
        message.starts += 1
        if message.stage == "early":
            self.bury(message, "interrupted")
        elif message.starts >= DELIVERY_LIMIT:
            self.bury(message, "delivery_limit")

    def do_housekeeping(self, queue, **meta):
        self.client.hset(self.store.keys.part(queue, "meta"), mapping={"due_at": 0, **meta})
        self.store.leasing.claim([ClaimRequest(queue, 0)])

    @rule(
        target=accepted,
        queue=queues,
        admission=st.sampled_from(["ordinary"] * 3 + ["body", "continuation", "control", "outbox"]),
        lane=st.integers(1, 3),
        size=st.sampled_from([10, 10, 140]),
        later=st.sampled_from([False, False, False, True]),
        quickly=st.booleans(),
    )
    def send(self, queue, admission, lane, size, later, quickly):
        if not quickly:
            self.store.publishing._passes.clear()
        message = self.new(queue, Admission(admission), lane, size, later)
        fits = not message.droppable or self.fits(queue, 1, message.size, admission == "body")
        droppable = [other for other in self.in_state(queue, "ready") if other.droppable]
        if not fits and queue == "dropping" and droppable:
            self.bury(min(droppable, key=lambda other: other.order), "maxlen")
            fits = True
        return self.publish([message], fits)

    @rule(target=accepted, names=st.lists(queues, min_size=2, max_size=6))
    def send_group(self, names):
        members = [self.new(queue, Admission.GROUP) for queue in names]
        size = members[0].size
        fits = all(
            self.fits(queue, 1, size, False)
            and self.fits(queue, names.count(queue), size * names.count(queue), True)
            for queue in names
        )
        return self.publish(members, fits, group=True)

    @rule(message=accepted)
    def repeat_a_publish(self, message):
        self.store.publishing.publish([message.outgoing])

    @rule(
        target=leases, finished=st.lists(leases, min_size=1, max_size=3), amount=st.integers(1, 4)
    )
    def acknowledge_and_claim(self, finished, amount):
        for lease in finished:
            self.finish(lease)
        return self.claim(finished[0].queue, amount, finished)

    @rule(target=leases, queue=queues, amount=st.integers(1, 4))
    def claim(self, queue, amount, finished=()):
        expected = self.in_state(queue, "ready")[:amount]
        charged = [position for position, message in enumerate(expected) if message.lapses >= 2]
        expected = expected[: charged[0] or 1] if charged else expected

        acks = map(leasing.acknowledgement, dict.fromkeys(finished))
        [claim] = self.store.leasing.claim([ClaimRequest(queue, amount)], acks)

        assert [
            (got.id.decode(), got.envelope, got.suspect, got.charged) for got in claim.messages
        ] == [
            (one.outgoing.id, one.outgoing.envelope, one.starts > 0, one.lapses >= 2)
            for one in expected
        ]
        for message in expected:
            message.state, message.token = "leased", claim.token
            message.stage = "started" if message.lapses >= 2 else "waiting"
            message.is_recorded = False
        return multiple(*claim.leases)

    @rule(lease=leases, stage=st.sampled_from(["waiting", "started", "early"]))
    def record_a_stage(self, lease, stage):
        message = self.current(lease)
        still_held = bool(message and message.state == "leased")
        assert self.store.leasing.record(lease, stage) == still_held
        if still_held and (stage != "waiting" or not message.is_recorded):
            message.stage, message.is_recorded = stage, stage != "waiting"

    @rule(lease=leases, with_a_claim=st.booleans())
    def acknowledge(self, lease, with_a_claim):
        if with_a_claim:
            self.store.leasing.claim(
                [ClaimRequest(lease.queue, 0)], [leasing.acknowledgement(lease)]
            )
        else:
            self.store.leasing.settle([leasing.acknowledgement(lease)])
        self.finish(lease)

    @rule(lease=leases)
    def reject(self, lease):
        self.store.leasing.settle([leasing.burial(lease, Death("rejected"))])
        if message := self.current(lease):
            self.bury(message, "rejected")

    @rule(lease=leases, started=st.booleans())
    def release(self, lease, started):
        self.store.leasing.settle([leasing.release(lease, "started" if started else "unseen")])
        if (message := self.current(lease)) and message.state == "leased":
            message.state = "ready"
            if started:
                self.count_start(message)

    @rule(lease=leases)
    def renew(self, lease):
        message = self.current(lease)
        still_held = bool(message and message.state == "leased")
        assert self.store.leasing.renew([lease]) == ([] if still_held else [lease])

    @rule(lease=leases)
    def let_a_lease_lapse(self, lease):
        if (message := self.current(lease)) and message.state == "leased":
            self.client.zadd(self.store.keys.part(lease.queue, "leased"), {lease.id: 1})
            self.do_housekeeping(lease.queue, watched_at=1, next_suspect_at=0)
            if message.stage == "waiting":
                message.state, message.droppable = "ready", False
                message.starts, message.lapses = max(message.starts, 1), message.lapses + 1
            else:
                self.count_start(message)

    @rule(message=accepted)
    def let_an_eta_come(self, message):
        queue, id = message.outgoing.queue, message.outgoing.id
        if id in self.held[queue] and message.state == "scheduled":
            self.client.zadd(self.store.keys.part(queue, "scheduled"), {id: 1})
            self.do_housekeeping(queue)
            message.state = "ready"

    @rule(queue=queues)
    def purge(self, queue):
        leased = {message.outgoing.id: message for message in self.in_state(queue, "leased")}
        assert self.store.queues.purge(queue) == len(self.held[queue]) - len(leased)
        self.held[queue] = leased

    @invariant()
    def every_message_is_in_exactly_one_state(self):
        for queue, held in self.held.items():
            with self.client.pipeline() as read:
                for part in ("ready", "exempt", "leased", "scheduled"):
                    read.zrange(self.store.keys.part(queue, part), 0, -1)
                read.hkeys(self.store.keys.part(queue, "messages"))
                ready, exempt, leased, scheduled, stored = read.execute()
            found = {"ready": ready + exempt, "leased": leased, "scheduled": scheduled}
            for state, ids in found.items():
                expected = [message.outgoing.id.encode() for message in self.in_state(queue, state)]
                assert sorted(ids) == sorted(expected)
            assert sorted(stored) == sorted(id.encode() for id in held)
            letters = self.store.letters.of_queue(queue)
            assert {letter.id: letter.reason for letter in letters} == self.dead[queue]

    @invariant()
    def depth_and_bytes_equal_their_parts(self):
        for status in self.store.queues.describe(list(MARKS), None):
            held = self.held[status.name].values()
            assert status.depth == status.ready + status.leased + status.scheduled == len(held)
            assert status.bytes == sum(message.size for message in held)

    def teardown(self):
        for queue in MARKS:
            self.store.queues.purge(queue)
            leased = self.in_state(queue, "leased")
            leases = [
                Lease(queue, message.outgoing.id.encode(), message.token) for message in leased
            ]
            self.store.leasing.settle(map(leasing.acknowledgement, leases))
        parts = {key.rpartition(b":")[2].decode() for key in self.client.keys("*{q:*")}
        assert parts <= FIXED_PARTS


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("examples", [30, pytest.param(1000, marks=pytest.mark.long)])
def test_the_scripts_do_what_the_model_does(make_store, client, examples):
    store = make_store(watermarks=MARKS, delivery_limit=DELIVERY_LIMIT, lease_seconds=3600)

    run_state_machine_as_test(
        seed(1)(lambda: Queues(store, client)),
        settings=settings(
            max_examples=examples,
            stateful_step_count=60,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
