"""`on_saturated="spill"`, and the rows that wait for room."""

import pytest
from celery import chord, group

from celery_watermarks import QueueSaturated
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.outbox import send_on_commit
from tests.django_app.helpers import on_sqlite, pending, take, take_names, usually_on_server


@usually_on_server
@pytest.mark.parametrize("scheme", ["watermarks", "redis"])
def test_refusals_become_rows_that_go_in_order_as_room_appears(make_site, server, drain, scheme):
    url = f"{scheme}://127.0.0.1:{server.port}/0"
    site = make_site({"celery": {"soft": 4, "hard": 6}}, broker_url=url)
    for n in range(6):
        site.spills.delay(n)
    assert pending() == 0
    results = [site.spills.delay(n) for n in range(6, 20)]
    rows = OutboxMessage.objects.pending()
    assert list(rows.values_list("task_id", flat=True)) == [result.id for result in results]

    for _ in range(12):
        assert drain(site).delivered == 0
    names = take_names(site)
    while pending():
        assert 0 < drain(site).delivered < 4
        names += take_names(site)
    assert names == list(range(20))
    assert not OutboxMessage.objects.exclude(attempts=0).exists()


def test_a_full_queue_delays_no_other(make_site, drain):
    site = make_site({"*": {"hard": 4}}, BATCH_SIZE=5)
    for queue in ("a", "b"):
        site.fill(queue)
        for n in range(12):
            site.ours.apply_async([n], queue=queue, on_saturated="spill")
    site.ours.apply_async_on_commit(["not paced"], queue="c")
    take(site, "b")
    drain(site)
    assert [take_names(site, "b"), take_names(site, "c")] == [[0], ["not paced"]]
    assert site.status("a").depth == 4


def test_paced_rows_have_a_bound_for_each_queue(make_site, drain):
    site = make_site({"*": {"hard": 1}}, MAX_PACED=3)
    for _ in range(4):
        site.spills.delay()
        site.spills.apply_async(queue="other")
    with pytest.raises(QueueSaturated) as refusal:
        site.spills.delay()
    assert (refusal.value.reason, refusal.value.depth, refusal.value.limit) == ("paced", 3, 3)
    site.ours.delay_on_commit()
    assert pending() == 7

    for _ in range(2):
        take(site)
        drain(site)
    site.spills.delay()


@on_sqlite
def test_a_setting_paces_every_row_but_control(make_site, drain):
    site = make_site({"*": {"soft": 5, "hard": 10}}, PACE_ALL=True, MAX_PACED=20)
    send_on_commit(site.ours.s(n) for n in range(20))
    with pytest.raises(QueueSaturated):
        site.ours.delay_on_commit()
    drain(site)
    site.urgent.delay_on_commit("control")
    drain(site)
    assert take_names(site) == ["control", 0, 1, 2, 3]


@on_sqlite
def test_bytes_pace_too_and_a_row_that_can_never_fit_is_not_stranded(make_site, drain):
    site = make_site({"*": {"hard_bytes": 10_000}}, PACE_ALL=True)
    send_on_commit(site.ours.s("x" * size) for size in [1_000] * 5 + [50_000, 1])
    drain(site)
    assert 0 < site.status().bytes <= 5_000
    sizes = []
    while names := take_names(site):
        sizes += map(len, names)
        drain(site)
    assert sizes == [1_000] * 5 + [50_000, 1]


@on_sqlite
def test_a_send_that_could_never_fit_is_not_spilled(make_site):
    site = make_site({"*": {"hard_bytes": 1_000}})
    with pytest.raises(QueueSaturated, match="never fit"):
        site.spills.delay("x" * 5_000)
    assert pending() == 0


@on_sqlite
@pytest.mark.parametrize("overflow", ["reject-publish-dlx", "drop-head"])
def test_a_spill_buries_nothing(make_site, overflow):
    site = make_site({"*": {"hard": 1, "overflow": overflow}})
    site.spills.delay()
    site.app.send_task("spills")
    assert (site.status().dead, pending()) == (0, 1)


@on_sqlite
def test_a_redis_out_of_memory_spills_and_a_duplicate_does_not(site, client):
    first = site.spills.apply_async(idempotency_key="k")
    again = site.spills.apply_async(idempotency_key="k")
    assert (again.id, again.duplicate, pending()) == (first.id, True, 0)
    client.config_set("maxmemory", 1)
    site.spills.delay()
    assert pending() == 1


@on_sqlite
def test_a_group_and_a_chord_spill_whole_and_finish(make_site):
    site = make_site({"*": {"hard": 5}})
    site.fill()
    members = group(site.spills.s(n) for n in range(3)).delay()
    total = chord([site.add.s(n, n) for n in range(4)], site.total.s()).apply_async(
        on_saturated="spill"
    )
    assert (site.status().depth, pending()) == (5, 7)
    site.worker()
    assert (members.get(timeout=60), total.get(timeout=60)) == ([0, 1, 2], 12)
