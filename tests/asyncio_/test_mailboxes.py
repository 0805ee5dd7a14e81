import asyncio

import pytest

from celery_watermarks import Mailbox, QueueSaturated
from celery_watermarks.mailboxes import UnknownCursor, wakeups
from celery_watermarks.mailboxes import async_log as async_log_module
from tests.asyncio_.helpers import on_a_loop, our_threads, outcomes, started, until


@on_a_loop
async def test_send_pull_and_ack(make_project):
    mailbox = Mailbox(make_project({"mailbox:*": {"hard": 10}}).app, "orders")
    first = await mailbox.asend({"n": 0}, "key", headers={"a": "b"})
    assert await mailbox.asend({"n": 0}, "key") == first

    ends = await outcomes(mailbox.asend({"n": n}) for n in range(1, 20))

    assert sum(isinstance(end, QueueSaturated) for end in ends) == 10
    envelopes = await mailbox.apull()
    assert envelopes == mailbox.pull()
    assert (len(envelopes), envelopes[0].headers) == (10, {"a": "b"})
    await mailbox.aack_up_to(envelopes[-2].cursor)
    assert await mailbox.apull(wait=1) == envelopes[-1:]
    assert await mailbox.apull(wait=0.01, after=envelopes[-1].cursor) == []
    for cursor in ("nonsense", "9999999999999-9999999999999"):
        with pytest.raises(UnknownCursor):
            await mailbox.aack_up_to(cursor)


@on_a_loop
async def test_waiting_pulls_share_one_subscription(project, client, monkeypatch):
    # So that only a wake-up can end a wait.
    monkeypatch.setattr(async_log_module, "_LONGEST_SLEEP", 600)
    mailboxes = [Mailbox(project.app, f"box{n}") for n in range(30)]
    *pulls, cancelled = started(mailbox.apull(wait=600) for mailbox in mailboxes)
    await until(lambda: len(client.pubsub_channels()) == 30)
    assert len(client.client_list("pubsub")) == 1
    assert len(our_threads()) <= 20

    cancelled.cancel()
    await asyncio.gather(*(mailbox.asend(mailbox.name) for mailbox in mailboxes[:15]))
    await asyncio.gather(*pulls[:15])
    client.client_kill_filter(_type="pubsub")
    await asyncio.gather(*(mailbox.asend(mailbox.name) for mailbox in mailboxes[15:]))

    assert [len(envelopes) for envelopes in await asyncio.gather(*pulls)] == [1] * 29
    await until(lambda: not any(one.watches for one in list(wakeups._listeners.values())))


@on_a_loop
async def test_the_loop_goes_on_while_redis_is_frozen(project, server):
    mailbox = Mailbox(project.app, "orders")
    cursor = await mailbox.asend("first")
    server.freeze()

    calls = started([mailbox.asend("second"), mailbox.apull(), mailbox.aack_up_to(cursor)])
    await asyncio.sleep(0.1)

    assert not any(call.done() for call in calls)
    server.thaw()
    await asyncio.gather(*calls)
    assert len(await mailbox.apull()) == 1
