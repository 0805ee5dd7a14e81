"""A route can give its tasks a tenant and an ordering key."""

import pytest

from celery_watermarks import ConfigurationError
from celery_watermarks.mailboxes import Ingress, Mailbox
from celery_watermarks.transport.flow_headers import flow_in
from tests.flow.sending import define
from tests.mailboxes.queues import take_tasks


def test_a_route_s_keys(make_project):
    project = make_project()
    ingress, mailbox = Ingress(project.app, "events"), Mailbox(project.app, "events")
    by_payload = define(project.app, tenant_by=lambda account: account["id"])
    options = {"tenant": lambda e: e.headers["account"], "ordering_key": lambda e: e.payload}
    ingress.route("shop", "Paid", "elsewhere", **options)
    ingress.route("shop", "Own", by_payload, ordering_key="fixed")
    with pytest.raises(ConfigurationError, match="tenant is"):
        ingress.route("shop", "Bad", "elsewhere", tenant=1.5)

    paid = {"service": "shop", "method": "Paid"}
    mailbox.send(1, **paid)
    mailbox.send({"no": "key"}, headers={"account": "a"}, **paid)
    mailbox.send({}, service="shop", method="Own")
    mailbox.send(7, headers={"account": "a"}, **paid)
    mailbox.send({"id": "b"}, service="shop", method="Own")

    assert ingress.run(until_empty=True) == {"enqueued": 2, "answered": 0, "buried": 3}
    flows = sorted(flow_in(task.headers)[:2] for task in take_tasks(project))
    assert flows == [("a", "7"), ("b", "fixed")]


def test_one_tenant_s_request_is_no_repeat_of_another_s(make_project):
    project = make_project()
    ingress, mailbox = Ingress(project.app, "events"), Mailbox(project.app, "events")
    ingress.route("*", "*", project.echo, tenant=lambda envelope: envelope.payload)
    for tenant in "aba":
        mailbox.send(tenant, "key", reply_to="replies")

    ingress.run(until_empty=True)

    assert sorted(task.payload[0][0] for task in take_tasks(project)) == ["a", "b"]
