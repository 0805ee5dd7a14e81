import pytest

from celery_watermarks import QueueSaturated
from tests.support.groups import MASTER_NAME, Cluster, SentinelGroup


@pytest.fixture(params=[Cluster, SentinelGroup])
def group(request):
    with request.param() as group:
        yield group


@pytest.fixture
def broker_url(group):
    return group.url()


def test_marks_ingress_and_calls_work(patient, group, make_service, make_client, ledger):
    options = {"master_name": MASTER_NAME, "wait_for_replicas": 1}
    project = make_service(
        {"*": {"hard": 2}, "mailbox:orders": {"hard": 10}},
        options=options if isinstance(group, SentinelGroup) else {},
    )
    clients = [make_client(project, name=f"client{number}") for number in range(5)] * 2
    calls = [
        client.submit("test", "note", number % 7, idempotency_key=number % 7, correlation_id=number)
        for number, client in enumerate(clients)
    ]
    with pytest.raises(QueueSaturated):
        project.mailbox.send("too many")
    project.worker()

    assert [call.result() for call in calls] == [number % 7 for number in range(10)]
    assert ledger.names("done") == list(range(7))
    assert make_client(project).call("test", "echo", "anonymous") == "anonymous"
