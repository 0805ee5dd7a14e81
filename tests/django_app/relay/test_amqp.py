import pytest

from benchmarks.rabbitmq import running_rabbitmq
from devtools.servers import HOST, free_port
from django_celery_watermarks.models import OutboxMessage
from django_celery_watermarks.outbox import send_on_commit
from tests.django_app.helpers import on_sqlite, pending
from tests.support.waiting import wait_for


@on_sqlite
def test_an_unreachable_broker_spends_no_attempt(make_site, drain):
    site = make_site(broker_url=f"amqp://guest:secret@{HOST}:{free_port()}")
    site.ours.delay_on_commit()
    assert drain(site).outage
    row = OutboxMessage.objects.pending().get()
    assert (row.attempts, "secret" in row.last_error) == (0, False)


@on_sqlite
@pytest.mark.long
@pytest.mark.timeout(600)
def test_rabbitmq_gets_every_row_and_its_full_queue_spends_no_attempt(make_site, drain, ledger):
    bounded = {"x-max-length": 2, "x-overflow": "reject-publish"}
    queues = [
        {"name": "celery"},
        {"name": "bounded", "exchange": ["shop", "topic"], "routing_key": "b"},
    ]
    queues[1]["queue_arguments"] = bounded
    with running_rabbitmq() as port:
        site = make_site(broker_url=f"amqp://{HOST}:{port}", task_queues=queues)
        send_on_commit(site.ours.s(n).set(queue="bounded") for n in range(5))
        total = (site.add.s(1, 1) | site.add.s(2)).apply_async(outbox=True, expires=600, priority=3)
        assert drain(site).delivered == 3
        refused = OutboxMessage.objects.pending()
        assert [(row.attempts, "Nacked" in row.last_error) for row in refused] == [(0, True)] * 3

        worker = site.worker()
        assert total.get(timeout=60) == 4
        wait_for(lambda: ledger.count("done") == 5 and not pending(), describe=worker.log)
        assert sorted(ledger.names("done")) == list(range(5))
