"""The payment webhook as a provider meets it: `runserver`, a worker, and HTTP."""

import hmac
import json
import sqlite3
from contextlib import closing, suppress
from http.client import HTTPConnection

from celery import Celery

from celery_watermarks import Mailbox, QueueSaturated
from devtools.servers import HOST, free_port
from tests.support.waiting import PATIENCE, wait_for

SECRET = "shared with the provider"


def post(port, event, secret=SECRET):
    body = json.dumps(event).encode()
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    with closing(HTTPConnection(HOST, port, PATIENCE)) as site, suppress(ConnectionRefusedError):
        site.request("POST", "/webhooks/payments", body, {"X-Signature": signature})
        return site.getresponse()
    return None


def captured(id):
    return {"id": id, "type": "captured", "order": 1, "cents": 500}


def test_a_webhook_is_recorded_once_and_a_full_mailbox_answers_503(make_shop, broker_url, server):
    shop, port = make_shop(), free_port()
    shop.environment["SHOP_PAYMENTS_SECRET"] = SECRET
    shop.start_command("runserver", "--noreload", f"{HOST}:{port}")

    def query(sql):
        with (
            closing(sqlite3.connect(shop.environment["SHOP_DATABASE"], timeout=PATIENCE)) as db,
            db,
        ):
            return db.execute(sql).fetchall()

    query("INSERT INTO shop_order (email, cents) VALUES ('a@example.com', 500)")
    assert wait_for(lambda: post(port, captured("forged"), "a wrong secret")).status == 403
    for malformed in ([], {"id": "x"}, {"id": 1, "type": None}, {"id": "\ud800", "type": "x"}):
        assert post(port, malformed).status == 400
    assert post(port, captured("first")).status == 202

    with Celery(broker=broker_url, set_as_current=False) as app:
        mailbox = Mailbox(app, "payments")
        with suppress(QueueSaturated):
            for _ in range(10_000):
                mailbox.send("filler")
        refused = post(port, captured("second"))
        assert (refused.status, int(refused.headers["Retry-After"]) >= 1) == (503, True)
        assert post(port, captured("first")).status == 202
        mailbox.log.remove([envelope.cursor for envelope in mailbox.pull(10_000)[1:]])

    server.stop()
    refused = post(port, captured("second"))
    assert (refused.status, refused.headers["Retry-After"]) == (503, "10")
    server.start()

    worker = shop.start_worker("--concurrency=2")
    assert post(port, captured("second")).status == 202
    refund = {"id": "third", "type": "refunded", "order": 1, "payment": "second"}
    assert post(port, refund).status == 202
    recorded = "SELECT event, order_id, cents, is_refunded FROM payments_payment ORDER BY id"
    expected = [("first", 1, 500, False), ("second", 1, 500, True)]
    wait_for(lambda: query(recorded) == expected, describe=worker.log)
