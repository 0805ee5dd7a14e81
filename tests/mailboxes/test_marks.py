import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from celery_watermarks import QueueSaturated, signals
from celery_watermarks.mailboxes import Mailbox
from tests.mailboxes.queues import letters_of
from tests.support.waiting import wait_for


def try_to_send(mailbox, payload=None):
    try:
        return mailbox.send(payload)
    except QueueSaturated:
        return None


def test_the_hard_mark_is_exact_for_many_senders(make_project):
    project = make_project({"mailbox:*": {"hard": 25}})
    mailbox = Mailbox(project.app, "orders")
    with ThreadPoolExecutor(8) as threads:
        cursors = list(filter(None, threads.map(try_to_send, [mailbox] * 100)))

    assert sorted(cursors) == [envelope.cursor for envelope in mailbox.pull()]
    status = project.status("mailbox:orders")
    assert (status.state, status.depth, status.counters["refused"]) == ("saturated", 25, 75)


def test_a_refusal_says_why_and_uses_up_no_key(make_project):
    mailbox = Mailbox(make_project({"mailbox:orders": {"hard": 1}}).app, "orders")
    first = mailbox.send(1, "first")
    with pytest.raises(QueueSaturated) as refusal:
        mailbox.send(2, "second")

    full = refusal.value
    assert (full.queue, full.depth, full.limit, full.reason) == ("mailbox:orders", 1, 1, "hard")
    assert full.retry_after >= 1
    assert mailbox.send(1, "first") == first
    mailbox.ack_up_to(first)
    assert mailbox.send(2, "second") == mailbox.pull()[0].cursor


def test_bytes_have_a_mark_too(make_project):
    mailbox = Mailbox(make_project({"mailbox:*": {"hard_bytes": 1000}}).app, "orders")
    mailbox.send(bytes(600))
    for size, can_fit in ((600, True), (2000, False)):
        with pytest.raises(QueueSaturated) as refusal:
            mailbox.send(bytes(size))
        assert (refusal.value.reason, refusal.value.can_fit) == ("hard_bytes", can_fit)


def test_the_pattern_for_all_queues_leaves_mailboxes_alone(make_project):
    mailbox = Mailbox(make_project({"*": {"hard": 1}}).app, "orders")
    assert all(try_to_send(mailbox) for _ in range(3))


@pytest.mark.parametrize(
    ("limits", "held", "counter", "letters"),
    [
        ({"enforce": False}, [0, 1], "would_refuse", []),
        ({"overflow": "drop-head"}, [0], "refused", []),
        ({"overflow": "reject-publish-dlx"}, [0], "refused", ["maxlen"]),
    ],
)
def test_what_a_full_mailbox_does(make_project, limits, held, counter, letters):
    project = make_project({"mailbox:*": {"hard": 1, **limits}})
    mailbox = Mailbox(project.app, "orders")
    for number in range(2):
        try_to_send(mailbox, number)

    assert [envelope.payload for envelope in mailbox.pull()] == held
    assert project.status("mailbox:orders").counters[counter] == 1
    assert [letter.reason for letter in letters_of(project)] == letters


def test_the_soft_mark_opens_one_episode_and_an_ack_closes_it(make_project):
    mailbox = Mailbox(make_project({"mailbox:*": {"soft": 4}}).app, "orders")
    heard = []

    def hear(signal, queue, depth, **_):
        heard.append((signal.name, queue, depth))

    signals.episode_opened.connect(hear)
    signals.episode_closed.connect(hear)
    cursors = [mailbox.send(number) for number in range(8)]
    # New limits make the queue's own scripts review the episode, and they must see the log.
    Mailbox(make_project({"mailbox:*": {"soft": 4, "hard": 99}}).app, "orders").pull()
    mailbox.ack_up_to(cursors[-2])

    assert heard == [
        ("episode_opened", "mailbox:orders", 4),
        ("episode_closed", "mailbox:orders", 1),
    ]


def test_status_shows_a_mailbox(make_project):
    project = make_project({"mailbox:*": {"soft": 2, "hard": 5}})
    mailbox = Mailbox(project.app, "orders")
    old = mailbox.send(0)
    wait_for(lambda: project.status("mailbox:orders").oldest_age > 0.2)
    last = [mailbox.send(number) for number in (1, 2)][-1]

    queues = json.loads(project.celery("watermarks", "status", "--json").stdout)["queues"]
    (shown,) = (queue for queue in queues if queue["name"] == "mailbox:orders")
    assert [shown[key] for key in ("state", "depth", "ready", "soft", "hard")] == [
        "soft",
        3,
        3,
        2,
        5,
    ]

    mailbox.ack_up_to(old)
    assert project.status("mailbox:orders").depth == 2
    mailbox.ack_up_to(last)
    status = project.status("mailbox:orders")
    assert (status.depth, status.bytes, status.oldest_age) == (0, 0, 0)


def test_at_maxmemory_sends_are_refused_and_the_mailbox_drains(make_project, client):
    mailbox = Mailbox(make_project().app, "orders")
    cursor = mailbox.send("accepted")
    client.config_set("maxmemory", 1000)

    with pytest.raises(QueueSaturated) as refusal:
        mailbox.send("too late")
    assert (refusal.value.reason, refusal.value.depth, refusal.value.limit) == ("memory", 1, 1000)
    assert [envelope.cursor for envelope in mailbox.pull()] == [cursor]
    mailbox.ack_up_to(cursor)
    assert Mailbox(mailbox.app, "new").pull() == []
