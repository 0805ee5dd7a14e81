"""A claim that is under way while the event loop turns, as on the prefork and threads pools."""

import math
from contextlib import suppress

import pytest
from kombu import Queue

from celery_watermarks import apps
from celery_watermarks.store.leasing import ClaimRequest
from celery_watermarks.store.redis.subscriber import Push
from celery_watermarks.store.scripts import script
from celery_watermarks.transport.consumer import fetcher, lease_keeper
from celery_watermarks.transport.consumer.application import Application
from celery_watermarks.transport.consumer.claim_ahead import ClaimAhead
from celery_watermarks.transport.consumer.prefetch import Prefetch
from devtools.proxy import FAULTS, Proxy
from devtools.servers import HOST
from tests.support.waiting import PATIENCE, wait_for

PREFETCH, HALF, BACKLOG = 8, 4, 40


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def project(make_project, proxy, monkeypatch):
    # `test_claiming_policy.py` tests when it does this by itself.
    monkeypatch.setattr(Prefetch, "half_to_overlap", lambda self: HALF)
    options = {"socket_timeout": 1, "lease_seconds": 2}
    return make_project(broker_url=f"watermarks://{HOST}:{proxy.port}/0", options=options)


@pytest.fixture
def unread(patient, monkeypatch):
    """The answer is left unread, by the loop and by the keeper, until something calls for it."""
    monkeypatch.setattr(fetcher, "ACK_DELAY", math.inf)


class Pool:
    """Keeps the messages that it is given, until it is told to finish them."""

    def __init__(self, connection):
        self.connection, self.numbers, self.running = connection, [], []
        self.consumer = connection.Consumer(
            [Queue("celery")], callbacks=[self.receive], prefetch_count=PREFETCH
        )

    def receive(self, body, message):
        self.numbers.append(body[0][0])
        self.running.append(message)

    def take(self, count):
        while len(self.running) < count:
            self.connection.drain_events(timeout=PATIENCE)

    def turn(self):
        while self.running:
            self.running.pop().ack()
        with suppress(TimeoutError):
            for _ in range(HALF):
                self.connection.drain_events(timeout=0.02)


@pytest.fixture
def pool(project):
    with project.app.connection() as connection:
        pool = Pool(connection)
        with pool.consumer:
            yield pool


@pytest.fixture
def keeper(unread, project, monkeypatch):
    """Neither the loop nor this keeper sends an ack by itself, however long a test stalls."""
    monkeypatch.setattr(lease_keeper, "ACK_DELAY", 1000)
    monkeypatch.setattr(lease_keeper, "_ACK_BACKSTOP", 2000)
    return apps.link_of(project.app).keeper


def send(project, count):
    for number in range(count):
        project.noop.delay(number)


def drain(project, pool, each_turn=lambda: None):
    wait_for(lambda: (pool.turn(), each_turn(), not project.status().depth)[-1])


def test_it_keeps_the_order_and_the_prefetch_limit(patient, project, pool):
    send(project, BACKLOG)
    leased = []

    drain(project, pool, lambda: leased.append(project.status().leased))

    assert pool.numbers == list(range(BACKLOG))
    assert max(leased) == PREFETCH


def test_it_is_delivered_though_no_task_ends(patient, project, pool):
    send(project, BACKLOG)

    pool.take(PREFETCH)

    assert project.status().leased == PREFETCH


def test_it_is_given_back_if_the_loop_stands_still(project, pool):
    send(project, BACKLOG)
    pool.take(HALF)

    wait_for(lambda: project.status().leased == HALF)

    drain(project, pool)
    assert sorted(pool.numbers) == list(range(BACKLOG))
    assert "redelivered" not in project.status().counters


def test_it_is_given_back_at_once_if_the_consumer_is_cancelled(unread, project, pool):
    send(project, BACKLOG)
    pool.take(HALF)
    wait_for(lambda: project.status().leased == PREFETCH)

    pool.consumer.cancel()

    assert project.status().leased == HALF


def test_an_answer_that_the_queue_is_empty_does_not_hide_a_later_message(unread, project, pool):
    send(project, HALF + 1)
    pool.take(HALF)
    wait_for(lambda: project.status().leased == HALF + 1)

    project.noop.delay(-1)
    pool.take(HALF + 2)

    assert pool.numbers[-1] == -1


def test_a_busy_queue_does_not_hide_what_falls_due_on_another(project, pool):
    project.noop.apply_async([-1], queue="other", countdown=1)
    pool.consumer.add_queue(Queue("other"))
    pool.consumer.consume()
    send(project, BACKLOG)

    def keep_it_busy():
        send(project, HALF)
        pool.turn()
        return -1 in pool.numbers

    wait_for(keep_it_busy)


def test_reading_an_answer_does_not_put_off_a_later_ack(keeper, project, pool):
    send(project, BACKLOG)
    pool.take(HALF)
    started = keeper.start_claim(ClaimRequest("celery", 0))
    pool.running.pop().ack()
    due = keeper.flush_at

    assert keeper.finish_claim(started)

    assert keeper.flush_at == due < math.inf


def test_an_ack_that_has_been_sent_does_not_hurry_a_later_one(keeper, project, pool):
    send(project, BACKLOG)
    pool.take(HALF)
    pool.running.pop().ack()
    first_due = keeper.flush_at
    started = keeper.start_claim(ClaimRequest("celery", 0))
    pool.running.pop().ack()

    assert keeper.finish_claim(started)

    assert first_due < keeper.flush_at < math.inf


def test_a_message_that_is_being_given_back_is_not_delivered_too(unread, project, pool):
    send(project, BACKLOG)
    pool.take(1)
    keeper = apps.link_of(project.app).keeper
    # As its thread does, before it releases the message.
    assert keeper.take(next(iter(keeper.untaken)))

    pool.consumer.channel._fetcher.wake("celery", Push(b"", b"", b""))
    pool.take(2)

    assert pool.numbers == [0, 2]


@pytest.mark.parametrize("fault", FAULTS)
def test_it_loses_nothing_to_a_broken_connection(project, pool, proxy, fault):
    send(project, BACKLOG)
    pool.take(HALF)
    proxy.break_at(lambda request: script("claim").sha.encode() in request, fault)

    drain(project, pool)

    assert proxy.dropped == 1
    assert set(pool.numbers) == set(range(BACKLOG))


@pytest.fixture
def far(monkeypatch):
    monkeypatch.setattr(ClaimAhead, "before_the_answer", lambda *_: True)


def test_a_second_claim_is_sent_before_the_first_is_read_within_the_limit(
    far, keeper, project, pool, monkeypatch
):
    send(project, BACKLOG)
    under_way, leased, finish = [], [], keeper.finish_claim

    def counting(started):
        under_way.append(len(keeper._started))
        return finish(started)

    monkeypatch.setattr(keeper, "finish_claim", counting)
    monkeypatch.setattr(Application, "idle_slots", lambda _: max(2 - len(pool.running), 0))

    wait_for(lambda: (pool.turn(), leased.append(len(keeper.held)), len(pool.numbers))[-1] >= 20)

    assert max(under_way) == 2
    assert max(leased) <= PREFETCH
    assert len(set(pool.numbers)) == len(pool.numbers)


@pytest.mark.parametrize("fault", FAULTS)
def test_two_claims_lose_nothing_to_a_broken_connection(far, project, pool, proxy, fault):
    test_it_loses_nothing_to_a_broken_connection(project, pool, proxy, fault)
