import pytest
from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.test import Client

from tests.django_app.helpers import effects, on_sqlite, pending


@pytest.fixture
def browser(alias, monkeypatch):
    monkeypatch.setitem(connections[alias].settings_dict, "ATOMIC_REQUESTS", True)
    return Client(raise_request_exception=False)


def test_atomic_requests_commit_the_row_with_the_view(site, browser):
    assert browser.post("/order?fail").status_code == 500
    assert (effects(), pending()) == ([], 0)
    assert browser.post("/order").status_code == 200
    assert (effects(), pending()) == (["order"], 1)


@on_sqlite
def test_a_refusal_is_a_503_and_rolls_the_request_back(make_site, browser):
    make_site({"*": {"hard": 1, "hard_bytes": 2_000}}).fill()
    response = browser.post("/order?send=1")
    assert (response.status_code, response["Retry-After"]) == (503, "60")
    assert b"celery" not in response.content
    assert (effects(), pending()) == ([], 0)


@on_sqlite
def test_a_send_that_could_never_fit_is_no_503(make_site, browser):
    make_site({"*": {"hard_bytes": 2_000}})
    assert browser.post("/order?send=5000").status_code == 500


def test_async_views(make_site):
    site = make_site({"*": {"hard": 1}})
    site.fill()
    site.app.set_default()
    get = Client().get
    assert get("/order_async").status_code == 200
    assert get("/send_async?on_saturated=spill").status_code == 200
    assert get("/send_async?on_saturated=raise").status_code == 503
    assert pending() == 2


@on_sqlite
def test_a_tenant_over_its_share_gets_429_and_an_outage_503(make_site, server):
    site = make_site({"*": {"hard": 10, "tenant_hard": 1}})
    site.app.set_default()
    get = Client().get
    assert [get("/send_async?tenant=a").status_code for _ in range(2)] == [200, 429]
    server.kill()
    response = get("/send_async")
    assert (response.status_code, response["Retry-After"]) == (503, "5")


def test_an_async_outbox_send_is_in_the_caller_s_transaction(site, alias):
    for is_kept in (False, True):
        with transaction.atomic(alias):
            async_to_sync(site.ours.aapply_async)(outbox=True)
            transaction.set_rollback(not is_kept, alias)
        assert pending() == is_kept
