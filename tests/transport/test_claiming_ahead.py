"""A claim that is under way while the last message in hand is delivered, as on the solo pool."""

from contextlib import suppress

import pytest
from kombu import Queue

from celery_watermarks.store.scripts import script
from celery_watermarks.transport.appetite import Appetite
from devtools.proxy import FAULTS, Proxy
from devtools.servers import HOST
from tests.support.waiting import wait_for

PREFETCH, BACKLOG = 4, 40


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def project(make_project, proxy, monkeypatch):
    # Left to itself it goes by the clock.
    monkeypatch.setattr(Appetite, "share_ahead", lambda self: self.room() - 1)
    options = {"socket_timeout": 1, "lease_seconds": 2}
    project = make_project(broker_url=f"watermarks://{HOST}:{proxy.port}/0", options=options)
    for number in range(BACKLOG):
        project.noop.delay(number)
    return project


def drain(project, on_message):
    """Returns the numbers of the messages that were delivered."""
    numbers = []

    def receive(body, message):
        numbers.append(body[0][0])
        on_message(len(numbers))
        message.ack()

    def step():
        with suppress(TimeoutError):
            for _ in range(BACKLOG):
                connection.drain_events(timeout=0.05)
        return not project.status().depth

    with project.app.connection() as connection:
        queues = [Queue("celery")]
        with connection.Consumer(queues, callbacks=[receive], prefetch_count=PREFETCH):
            wait_for(step)
    return numbers


def test_it_keeps_the_order_and_the_prefetch_limit(project):
    leased = []

    numbers = drain(project, lambda _: leased.append(project.status().leased))

    assert numbers == list(range(BACKLOG))
    assert max(leased) == PREFETCH


def test_what_it_got_is_given_back_during_a_long_delivery(project):
    def linger(count):
        if count == PREFETCH:
            wait_for(lambda: project.status().depth == BACKLOG - (PREFETCH - 1))
            wait_for(lambda: project.status().leased == 1)

    assert drain(project, linger) == list(range(BACKLOG))
    assert "redelivered" not in project.status().counters


def test_what_it_got_is_given_back_if_the_delivery_raises(project):
    def fail(count):
        if count == PREFETCH:
            raise LookupError

    with pytest.raises(LookupError):
        drain(project, fail)

    status = project.status()
    assert (status.leased, status.ready) == (0, BACKLOG - (PREFETCH - 1))


def test_it_outlasts_a_flush_of_the_scripts(project, client):
    assert drain(project, lambda _: client.script_flush()) == list(range(BACKLOG))


@pytest.mark.parametrize("fault", FAULTS)
def test_it_loses_nothing_to_a_broken_connection(project, proxy, fault):
    def break_the_next_claim(count):
        if count == PREFETCH - 1:
            proxy.break_at(lambda request: script("claim").sha.encode() in request, fault)

    numbers = drain(project, break_the_next_claim)

    assert proxy.dropped == 1
    assert set(numbers) == set(range(BACKLOG))
