import pytest

from celery_watermarks.records import Death, Outgoing
from celery_watermarks.store.leasing import Hold, Want, acknowledgement, burial, release
from tests.support.waiting import wait_for


def claim(store):
    (answer,) = store.leasing.claim([Want("q", 1)])
    return answer.messages and Hold("q", answer.messages[0].id, answer.token)


def status(store):
    return store.queues.describe(["q"], None)[0]


@pytest.mark.parametrize(
    "settlement",
    [
        acknowledgement,
        lambda hold: release(hold, "started"),
        lambda h: burial(h, Death("rejected")),
    ],
)
def test_a_stale_holder_cannot_settle_what_another_holds(make_store, settlement):
    hasty, steady = make_store(lease_seconds=0.5), make_store(lease_seconds=600)
    hasty.publishing.publish([Outgoing("q", "m", "task", b"envelope")])
    stale = claim(hasty)
    current = wait_for(lambda: claim(steady))

    hasty.leasing.settle([settlement(stale)])

    assert hasty.leasing.renew([stale]) == [stale]
    assert (status(steady).leased, status(steady).ready, status(steady).dead) == (1, 0, 0)
    steady.leasing.settle([acknowledgement(current)])
    assert status(steady).depth == 0


def test_a_late_ack_counts_if_nobody_has_claimed_the_message_since(make_store):
    store = make_store(lease_seconds=0.5)
    store.publishing.publish([Outgoing("q", "m", "task", b"envelope")])
    late = claim(store)
    wait_for(lambda: store.leasing.claim([Want("q", 0)]) and status(store).ready)

    store.leasing.settle([acknowledgement(late)])

    assert status(store).depth == 0
    assert not claim(store)
