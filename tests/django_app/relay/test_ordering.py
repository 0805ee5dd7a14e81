"""Rows with an ordering key reach their queue in the order in which they were written."""

import threading
from contextlib import closing

import pytest
from django.db import connections, transaction

from celery_watermarks.outbox import publisher_for
from django_celery_watermarks.models import DeadLetter, OutboxMessage
from django_celery_watermarks.outbox import send_on_commit
from django_celery_watermarks.relay.batches import Relay
from tests.django_app.helpers import on_server, on_sqlite, pending, start_relay, take_names
from tests.django_app.relay.test_isolation import cluster, master_of_catalog  # noqa: F401
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for


def row(site, name, **options):
    """The first letter of its name is its key."""
    return site.ours.s(name).set(ordering_key=name[0], **options)


def by_key(names):
    return sorted(names, key=lambda name: name[0])


def in_a_thread(alias, action):
    def run():
        with closing(connections[alias]):
            action()

    thread = threading.Thread(target=run)
    thread.start()
    return thread


@pytest.mark.parametrize("pace_all", [False, long(True)])
def test_several_relays_keep_each_key_s_order(make_site, alias, pace_all):
    site = make_site(BATCH_SIZE=7, PACE_ALL=pace_all)
    names = [f"{key}{n}" for n in range(30) for key in "abcd"]
    send_on_commit(row(site, name, tenant="t" if name < "c" else None) for name in names)

    def relay():
        with closing(publisher_for(site.app)) as publisher:
            own = Relay(alias, publisher)
            wait_for(lambda: own.drain() and not pending())

    for thread in [in_a_thread(alias, relay) for _ in range(3)]:
        thread.join()
    assert by_key(take_names(site)) == by_key(names)


@on_server
@pytest.mark.parametrize("way", ["step", "drain"])
def test_rows_wait_behind_one_that_another_relay_holds(make_site, alias, drain, way):
    site = make_site(BATCH_SIZE=3)
    names = [f"a{n}" for n in range(9)]
    ids = send_on_commit([*(row(site, name) for name in [*names, "b0"]), site.ours.s("plain")])
    pk = OutboxMessage.objects.get(task_id=ids[1]).pk

    def relay():
        with closing(publisher_for(site.app)) as publisher:
            go = getattr(Relay(alias, publisher), way)
            wait_for(lambda: go() and pending() <= len(names) - 1)

    with transaction.atomic(alias):
        OutboxMessage.objects.select_for_update().get(pk=pk)
        in_a_thread(alias, relay).join(PATIENCE)
        assert by_key(take_names(site)) == ["a0", "b0", "plain"]
    drain(site)
    assert take_names(site) == names[1:]


def test_rows_wait_behind_one_that_fails_until_it_goes(make_site, drain):
    queue = {"name": "celery", "exchange": ["shop", "topic"], "routing_key": "bound"}
    site = make_site(BATCH_SIZE=3, task_queues=[queue])
    names = [f"a{n}" for n in range(9)]
    rows = [row(site, name, queue="celery") for name in [*names, "b0"]]
    rows[1].set(routing_key="unbound")
    ids = send_on_commit([*rows, row(site, "a, another tenant's", tenant="t")])

    drain(site)
    drain(site)
    assert sorted(take_names(site)) == ["a, another tenant's", "a0", "b0"]
    assert OutboxMessage.objects.exclude(attempts=0).get().task_id == ids[1]
    assert "earlier row" in OutboxMessage.objects.get(task_id=ids[2]).last_error

    with site.app.connection_for_write() as connection:
        connection.default_channel.queue_bind("celery", "shop", "unbound")
    OutboxMessage.objects.update(next_attempt_at=None)
    wait_for(lambda: drain(site) and not pending())
    assert take_names(site) == names[1:]


@on_sqlite
@pytest.mark.parametrize("damage", [{"envelope": b"torn"}, {"extras": {"escaped": "{"}}])
def test_a_burial_lets_the_next_row_go(site, drain, damage):
    ids = send_on_commit(row(site, f"a{n}") for n in range(3))
    OutboxMessage.objects.filter(task_id=ids[1]).update(**damage)
    drain(site)
    assert (take_names(site), DeadLetter.objects.get().task_id) == (["a0", "a2"], ids[1])


@on_sqlite
def test_a_control_row_does_not_pass_the_paced_rows_of_its_key(make_site, drain):
    site = make_site({"*": {"soft": 3, "hard": 10}}, PACE_ALL=True)
    names = [f"a{n}" for n in range(7)]
    send_on_commit(row(site, name, control=name == "a4") for name in names)
    taken = []
    for _ in names:
        drain(site)
        taken += take_names(site)
    assert taken == names


@pytest.mark.long
@on_server
def test_order_holds_across_a_shard_s_absence(make_site, cluster):  # noqa: F811
    site = make_site(broker_url=cluster.url(), options={"socket_timeout": 1}, BATCH_SIZE=5)
    queues = dict(zip(cluster.masters, cluster.one_queue_on_each_master(), strict=True))
    lost = next(m for m in cluster.masters[1:] if m is not master_of_catalog(cluster))
    names = [f"{key}{n}" for n in range(20) for key in "ab"]
    for queue in queues.values():
        site.ours.apply_async(["-"], queue=queue)
    relays = [start_relay(site) for _ in range(2)]

    lost.freeze()
    send_on_commit(row(site, name, queue=q) for name in names for q in queues.values())
    wait_for(lambda: pending() == len(names), describe=relays[0].log)
    lost.thaw()

    wait_for(lambda: not pending(), describe=relays[0].log)
    for queue in queues.values():
        assert by_key(take_names(site, queue)) == ["-", *by_key(names)]
