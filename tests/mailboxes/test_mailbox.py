import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from celery_watermarks import ConfigurationError, MessageTooLarge, apps
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.mailboxes import InvalidPayload, Mailbox, UnknownCursor
from celery_watermarks.store.mailboxes import log as mailbox_log
from devtools.proxy import Proxy
from devtools.servers import HOST
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def mailbox(project):
    return Mailbox(project.app, "orders")


def payloads(envelopes):
    return [envelope.payload for envelope in envelopes]


def test_envelopes_come_in_order_until_they_are_acknowledged(project, mailbox):
    cursors = [mailbox.send(number) for number in range(60)]

    assert cursors == sorted(set(cursors))
    assert [envelope.cursor for envelope in mailbox.pull()] == cursors[:50]
    assert payloads(mailbox.pull(3)) == [0, 1, 2]
    assert payloads(mailbox.pull(2, after=cursors[9])) == [10, 11]

    mailbox.ack_up_to(cursors[57])

    assert payloads(Mailbox(project.app, "orders").pull()) == [58, 59]
    assert payloads(mailbox.pull(after=cursors[0])) == [58, 59]
    assert mailbox.pull(after=cursors[-1]) == []


def test_the_watermark_only_moves_forward(mailbox):
    cursors = [mailbox.send(number) for number in range(4)]
    for cursor in (cursors[2], cursors[2], cursors[0]):
        mailbox.ack_up_to(cursor)
        assert payloads(mailbox.pull()) == [3]


def test_an_ack_frees_what_lies_behind_it(project, mailbox, client):
    cursors = [mailbox.send(bytes(100)) for _ in range(2500)]
    log = apps.link_of(project.app).store.keys.part("mailbox:orders", "log")
    assert len(mailbox.pull(10_000)) == 2500

    mailbox.ack_up_to(cursors[-2])
    status = project.status("mailbox:orders")
    assert (client.xlen(log), status.depth) == (1, 1)
    assert status.bytes == len(mailbox.pull()[0].original)

    mailbox.ack_up_to(cursors[-1])
    assert not client.exists(log)
    assert mailbox.send("next") > cursors[-1]


def test_large_envelopes_are_read_and_acknowledged_in_pages(mailbox):
    cursors = [mailbox.send(bytes([number]) * 3_000_000) for number in range(5)]
    assert [envelope.payload[0] for envelope in mailbox.pull()] == [0, 1, 2, 3, 4]
    mailbox.ack_up_to(cursors[-1])
    assert mailbox.pull() == []


def test_a_cursor_that_was_never_issued_is_refused(project, mailbox):
    foreign = Mailbox(project.app, "other").send("theirs")
    with pytest.raises(UnknownCursor):
        mailbox.ack_up_to(foreign)
    mailbox.ack_up_to(mailbox.send("acknowledged"))
    at, serial = map(int, mailbox.send("waiting").split("-"))
    near = [f"{at}-{serial + 1}", f"{at + 1}-{serial}", f"{at - 10**6}-{serial - 1}"]

    for cursor in (foreign, *near, "0-0", "+", "", None, 7, f"{at}-{serial}\n"):
        with pytest.raises(UnknownCursor, match="never issued"):
            mailbox.ack_up_to(cursor)
    with pytest.raises(UnknownCursor):
        mailbox.pull(after="$")
    assert payloads(mailbox.pull()) == ["waiting"]


def test_a_cursor_from_before_redis_lost_its_data_acknowledges_nothing(mailbox, client):
    old = mailbox.send("lost")
    client.flushall()
    mailbox.send("new")

    with pytest.raises(UnknownCursor):
        mailbox.ack_up_to(old)
    assert payloads(mailbox.pull(after=old)) == ["new"]


@pytest.mark.parametrize("key", ["event-1", 0, uuid4()])
def test_a_repeated_key_returns_the_first_cursor_even_after_the_ack(mailbox, key):
    first = mailbox.send("first", key)
    assert mailbox.send("second", idempotency_key=key) == first
    assert payloads(mailbox.pull()) == ["first"]

    mailbox.ack_up_to(first)
    assert mailbox.send("third", key) == first
    assert mailbox.pull() == []


def test_a_key_belongs_to_one_service_and_method(mailbox):
    for method in ("Captured", "Refunded", "Captured"):
        mailbox.send(method, "order-42", service="Payments", method=method)
    assert payloads(mailbox.pull()) == ["Captured", "Refunded"]


def test_a_key_is_forgotten_after_its_window(make_project, client):
    app = make_project(options={"idempotency_seconds": 0.05}).app
    mailbox = Mailbox(app, "orders")
    first = mailbox.send(1, "key")
    wait_for(lambda: mailbox.send(1, "key") != first)

    memory = apps.link_of(app).store.keys.part("mailbox:orders", "memory")
    wait_for(lambda: mailbox.pull() and not client.exists(memory))


def test_a_send_whose_reply_is_lost_is_stored_once(make_project, server):
    with Proxy(server.port) as proxy:
        app = make_project(broker_url=f"watermarks://{HOST}:{proxy.port}/0").app
        mailbox = Mailbox(app, "orders")
        mailbox.send("first")
        proxy.drop_reply_to(b"second")
        cursor = mailbox.send("second")

        assert proxy.dropped == 1
        assert payloads(mailbox.pull()) == ["first", "second"]
        assert mailbox.pull()[1].cursor == cursor


def test_a_long_poll_is_woken_by_an_arrival(mailbox, client, monkeypatch):
    monkeypatch.setattr(mailbox_log, "_LONGEST_SLEEP", 10 * PATIENCE)
    with ThreadPoolExecutor() as threads:
        for number in range(3):
            polls = [threads.submit(mailbox.pull, wait=2 * PATIENCE) for _ in range(2)]
            wait_for(lambda: len(client.client_list("pubsub")) == 2)
            if number == 1:
                client.client_kill_filter(_type="pubsub")
            cursor = mailbox.send(number)
            assert [payloads(poll.result(PATIENCE)) for poll in polls] == [[number]] * 2
            mailbox.ack_up_to(cursor)


def test_a_long_poll_ends_empty_when_its_time_is_up(mailbox):
    cursor = mailbox.send("seen")
    started = time.monotonic()
    assert mailbox.pull(wait=0.2, after=cursor) == []
    assert 0.2 <= time.monotonic() - started < mailbox_log._LONGEST_SLEEP


def test_a_long_poll_raises_when_redis_goes_away(mailbox, server, client):
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(mailbox.pull, wait=2 * PATIENCE)
        wait_for(lambda: client.client_list("pubsub"))
        server.kill()
        assert isinstance(poll.exception(PATIENCE), StoreUnavailable)


def test_names_stay_text(project):
    names = ["a", "{a}", "a:log", "*", "mailbox:a", "ünï code"]
    for name in names:
        Mailbox(project.app, name).send(name)
    assert [payloads(Mailbox(project.app, name).pull()) for name in names] == [[n] for n in names]


def test_bad_input_is_refused_and_stores_nothing(make_project):
    app = make_project(options={"max_message_bytes": 1000}).app
    mailbox = Mailbox(app, "orders")
    for attempt, error, remedy in [
        (lambda: Mailbox(app, ""), ConfigurationError, "1 to 255"),
        (lambda: Mailbox("orders", app), ConfigurationError, "a Celery app"),
        (lambda: Mailbox(app, "a", expires=-1), ConfigurationError, "expires"),
        (lambda: mailbox.send({1}), InvalidPayload, "Give bytes"),
        (lambda: mailbox.send(float("nan")), InvalidPayload, "JSON"),
        (lambda: mailbox.send(bytes(1000)), MessageTooLarge, "max_message_bytes"),
        (lambda: mailbox.send(1, ""), ConfigurationError, "non-empty"),
        (lambda: mailbox.send(1, "\ud800"), ConfigurationError, "surrogates"),
        (lambda: mailbox.send(1, service=None), ConfigurationError, "a string"),
        (lambda: mailbox.send(1, headers={"n": 1}), ConfigurationError, "Header 'n'"),
        (lambda: mailbox.send(1, reply_to=""), ConfigurationError, "reply_to"),
        (lambda: mailbox.forward("text"), ConfigurationError, "bytes"),
        (lambda: mailbox.pull(0), ConfigurationError, "limit"),
        (lambda: mailbox.pull(wait=-1), ConfigurationError, "wait"),
    ]:
        with pytest.raises(error, match=remedy):
            attempt()
    assert mailbox.pull() == []


def test_another_broker_is_refused(make_project):
    with pytest.raises(ConfigurationError, match="watermarks://"):
        Mailbox(make_project(broker_url="memory://").app, "orders").send(1)
