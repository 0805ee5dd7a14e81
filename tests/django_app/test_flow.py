"""Tenants, keys and the finer priority, through the outbox and the inbox."""

from types import SimpleNamespace

from celery_watermarks.records import Flow
from celery_watermarks.testing import FakeBroker
from celery_watermarks.transport import flow_headers
from django_celery_watermarks import schemas
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.outbox import send_on_commit
from tests.django_app.helpers import effects, on_server, on_sqlite, pending, take_names
from tests.django_app.site.models import Effect
from tests.support.waiting import wait_for


@on_sqlite
def test_a_row_keeps_its_flow_and_its_priority(site, drain):
    high = {flow_headers.PRIORITY: 64}
    site.ours.apply_async_on_commit(["plain"])
    for name in ("first", "newest"):
        send_on_commit([site.ours.s(name).set(tenant="a", ordering_key="o", unique_key="u")])
    site.ours.apply_async_on_commit(["high"], headers=high)
    site.urgent.apply_async_on_commit(["control"], headers=high)

    rows = [row.outgoing() for row in OutboxMessage.objects.order_by("id")]
    assert [row.lane for row in rows] == [1, 1, 1, 0.5, 0]
    assert [row.flow for row in rows[:2]] == [None, Flow("a", "o", "u")]
    drain(site)
    assert take_names(site) == ["control", "high", "plain", "newest"]

    OutboxMessage.objects.update(resends=1)
    assert OutboxMessage.objects.order_by("id")[1].outgoing().flow == Flow("a", "o")


@on_sqlite
def test_a_spill_keeps_its_tenant_and_its_priority(make_site):
    site = make_site({"*": {"hard": 1}})
    site.fill()
    site.spills.apply_async(tenant="a", headers={flow_headers.PRIORITY: 64})

    row = OutboxMessage.objects.get()
    assert (row.outgoing().flow, row.outgoing().lane, row.paced_for) == (Flow("a"), 0.5, "celery")


@on_sqlite
def test_the_inbox_keeps_tenants_keys_apart(site):
    site.app.conf.task_always_eager = True
    for tenant in ("a", "b", "a"):
        site.pay.apply_async([tenant], idempotency_key="k", tenant=tenant)

    assert effects() == ["a", "b"]


@on_sqlite
def test_schemas_share_no_idempotency_or_unique_key(site, monkeypatch):
    with FakeBroker(site.app):
        for option in ("idempotency_key", "unique_key"):
            duplicates = []
            for name in ("acme", "globex", "public"):
                sent = site.pay.apply_async([1], headers={"_schema_name": name}, **{option: "k"})
                duplicates.append(sent.duplicate)
            with monkeypatch.context() as patch:
                in_acme = [SimpleNamespace(schema_name="acme")]
                patch.setattr(schemas, "tenants_connections", in_acme.copy)
                duplicates.append(site.pay.apply_async([1], **{option: "k"}).duplicate)
            duplicates.append(site.pay.apply_async([1], **{option: "k"}).duplicate)

            assert duplicates == [False, False, False, True, True]


@on_server
def test_a_once_task_s_replacement_keeps_its_place_with_no_relay(make_site, ledger):
    site = make_site(RELAY_IN_WORKERS=False)
    site.count_down.apply_async([2], ordering_key="k")
    site.pay.apply_async(["next"], ordering_key="k")
    site.worker(pool="threads")

    wait_for(lambda: "next" in effects())
    written = Effect.objects.order_by("pk").values_list("name", flat=True)
    assert list(written) == ["number 2", "number 1", "number 0", "next"]
    assert pending() == 0
