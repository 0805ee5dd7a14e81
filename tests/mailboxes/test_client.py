"""The client alone. The test answers its requests, as a service in another language would."""

import asyncio
import os
import pickle

import pytest
from celery import Celery

from celery_watermarks import ConfigurationError, QueueSaturated, queue_status
from celery_watermarks.errors import StoreUnavailable
from celery_watermarks.mailboxes import (
    CallTimeout,
    ClientClosed,
    Ingress,
    Mailbox,
    RemoteError,
)
from tests.mailboxes.service import ORDERS, Orders
from tests.support.waiting import wait_for


@pytest.fixture
def project(make_service):
    return make_service({"mailbox:orders": {"hard": 5}})


def answer(project, request):
    replies = Mailbox(project.app, request.reply_to)
    replies.send(request.payload, correlation_id=request.correlation_id)


def mailboxes(project):
    return [status.name for status in queue_status(project.app) if status.name != "celery"]


def test_a_reply_stays_in_redis_until_it_is_handed_over(project, make_client):
    client = make_client(project, name="web")
    calls = [client.submit("shop", "Get", number) for number in range(3)]
    for request in reversed(project.mailbox.pull()):
        answer(project, request)
    wait_for(lambda: all(call.done() for call in calls))
    held = Mailbox(project.app, "replies.web")
    assert (len(held.pull()), list(client.collect())) == (3, [])

    assert calls[0].result() == 0
    wait_for(lambda: [reply.payload for reply in held.pull()] == [2, 1])
    calls[1].abandon()
    del calls[2]
    assert [reply.result() for reply in client.collect()] == [2, 1]
    wait_for(lambda: not held.pull())


def test_a_reply_that_a_collector_fails_on_comes_again(project, make_client):
    client = make_client(project, name="web")
    with pytest.raises(CallTimeout, match="may still run"):
        client.call("shop", "Get", "late", timeout=0.01)
    answer(project, *project.mailbox.pull())

    assert next(client.collect()).payload == "late"
    client.close()
    assert [reply.payload for reply in make_client(project, name="web").collect()] == ["late"]


def test_a_cancelled_call_leaves_its_reply_to_be_collected(project, make_client):
    client = make_client(project, name="web")

    async def cancel():
        call = asyncio.create_task(client.acall("shop", "Get", "late"))
        await asyncio.to_thread(project.mailbox.pull, wait=60)
        call.cancel()
        with pytest.raises(CallTimeout):
            await client.acall("shop", "Get", "later", timeout=0.01)

    asyncio.run(cancel())
    for request in project.mailbox.pull():
        answer(project, request)
    assert [reply.payload for reply in client.collect()] == ["late", "later"]


def test_the_correlation_id_defaults_to_the_key_but_is_its_own_field(project, make_client):
    client = make_client(project)
    client.submit("shop", "Get", idempotency_key="k")
    client.submit("shop", "Get", idempotency_key="k", correlation_id="c")
    client.submit("shop", "Get", correlation_id="d")

    ids = [(request.idempotency_key, request.correlation_id) for request in project.mailbox.pull()]
    assert ids == [("k", "k"), ("k", "c"), ("", "d")]
    with pytest.raises(ConfigurationError, match="in flight"):
        client.submit("shop", "Get", correlation_id="d")


def test_a_refusal_and_a_lost_connection_are_not_timeouts(project, make_client, server):
    client = make_client(project)
    calls = [client.submit("shop", "Get") for _ in range(5)]
    for _ in range(2):
        with pytest.raises(QueueSaturated):
            client.call("shop", "Get", correlation_id="free again")
    request = project.mailbox.pull()[0]

    def outcome():
        try:
            return calls[0].result(0.05)
        except (CallTimeout, StoreUnavailable) as error:
            return error

    server.kill()
    with pytest.raises(StoreUnavailable):
        client.call("shop", "Get")
    wait_for(lambda: isinstance(outcome(), StoreUnavailable))

    server.start()
    answer(project, request)
    assert calls[0].result() is None


def test_closing_fails_the_calls_in_flight_and_deletes_an_anonymous_mailbox(project, make_client):
    client = make_client(project)
    call = client.submit("shop", "Get")
    wait_for(lambda: len(mailboxes(project)) == 2)
    client.close()

    for attempt in (call.result, lambda: client.call("shop", "Get")):
        with pytest.raises(ClientClosed):
            attempt()
    assert mailboxes(project) == ["mailbox:orders"]
    with pytest.raises(ConfigurationError, match="name="):
        client.collect()


def test_a_late_reply_to_an_anonymous_client_expires(project, make_client, client):
    with make_client(project) as caller:
        caller.submit("shop", "Get")
    answer(project, *project.mailbox.pull())
    (meta,) = client.keys("*anonymous-replies*:meta")
    assert client.hget(meta, "expires") == b"3600000"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_replies_of_its_own(project, make_client):
    client = make_client(project)
    parents = client.submit("shop", "Get", "parent")
    if not (child := os.fork()):
        try:
            os._exit(client.call("shop", "Get", 42))
        finally:
            os._exit(1)
    wait_for(lambda: len(project.mailbox.pull()) == 2)
    requests = project.mailbox.pull()
    for request in requests:
        answer(project, request)

    assert requests[0].reply_to != requests[1].reply_to
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 42
    assert parents.result() == "parent"


def test_a_remote_error_survives_the_way_out_of_a_pool():
    error = pickle.loads(pickle.dumps(RemoteError("not_found", "No order 7.")))
    assert (error.code, str(error)) == ("not_found", "not_found: No order 7.")


def test_mistakes_with_a_descriptor_are_refused_at_once(project, make_client):
    class Streaming:
        def Watch(self, request): ...

    class Async:
        async def Get(self, request): ...

    ingress = Ingress(Celery(set_as_current=False), "orders")
    for attempt, remedy in [
        (lambda: ingress.bind("testshop.Orders", Orders()), "services_by_name"),
        (lambda: ingress.bind(ORDERS, Orders), "an instance"),
        (lambda: ingress.bind(ORDERS, object()), "Get, Cancel, Watch"),
        (lambda: ingress.bind(ORDERS, Streaming()), "streams"),
        (lambda: ingress.bind(ORDERS, Async()), "not async"),
        (lambda: make_client(project).stub(ORDERS).Watch({}), "streams"),
    ]:
        with pytest.raises(ConfigurationError, match=remedy):
            attempt()
