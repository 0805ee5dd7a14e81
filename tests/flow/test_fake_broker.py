"""`FakeBroker` has tenants' room and turns, order by key, and merging."""

import pytest

from celery_watermarks import ConfigurationError, QueueSaturated, Throttle, pressure
from celery_watermarks.testing import FakeBroker
from tests.flow.sending import define, make_app


def items(ran):
    return "".join(sent.args[1] for sent in ran)


@pytest.mark.parametrize("limits", [{}, {"hard": 20}, {"hard": 100, "tenant_hard": 3}])
def test_a_tenant_that_has_filled_its_share_is_refused_alone(limits):
    app = make_app(broker_transport_options={"watermarks": {"*": limits}})
    task = define(app, tenant_by="account")
    with FakeBroker(app) as broker:
        broker.fill(tenant=1)
        broker.fill(tenant="2")

        for account in (1, 2):
            with pytest.raises(QueueSaturated) as refusal:
                task.delay(account)
            assert (refusal.value.reason, refusal.value.tenant) == ("tenant", str(account))
        task.delay(3)
        task.delay()
        task.apply_async((1,), control=True)
        assert pressure(app, "celery") == pressure(app, "celery", 3) != "saturated"
        assert pressure(app, "celery", tenant=1) == "saturated"
        broker.make_room()
        task.delay(1)

    assert [sent.tenant for sent in broker.sent] == ["3", None, "1", "1"]


def test_tenants_take_turns_by_weight_within_a_priority():
    app = make_app(broker_transport_options={"watermarks": {"*": {"tenant_weights": {"b": 2}}}})
    task = define(app, tenant_by="account")
    with FakeBroker(app) as broker:
        task.apply_async(("d", "d"), priority=1)
        for account in "aaaabbbb":
            task.delay(account, account)
        task.delay(None, "-")

        assert items(broker.run()) == "ab-babbaad"


def test_order_beats_priority_and_a_retry_keeps_its_place(app, broker):
    def hook(self, key, item):
        if item == "a" and not self.request.retries:
            raise self.retry()

    task = define(app, hook, bind=True, ordered_by="key")
    task.apply_async(("k", "e"), countdown=1)
    task.apply_async(("k", "a"), priority=5)
    task.apply_async(("k", "b"), control=True)
    task.apply_async(("other", "x"), priority=9)
    task.apply_async(("k", "t"), tenant="another")

    assert items(broker.run()) == "taxabe"


def test_repeats_merge_until_the_task_runs_even_on_a_full_queue(app, broker):
    task = define(app, unique_by="account")
    first = task.delay(1, "a")
    apart = [task.delay(2, "b"), task.apply_async((1, "c"), tenant="t")]
    broker.fill()
    repeat = task.delay(1, "d")
    broker.make_room()

    assert (repeat.id, repeat.duplicate) == (first.id, True)
    assert not any(result.duplicate for result in apart)
    assert sorted(items(broker.run())) == ["b", "c", "d"]
    assert first.get(timeout=1) == "d"
    assert not task.delay(1, "e").duplicate


def test_a_task_closes_its_throttle_for_its_key(app, broker):
    def call(self, account, name):
        self.close_throttle(name, "30")

    throttles = [Throttle("crm", rate=1), Throttle("account", concurrency=1, by="account")]
    task = define(app, call, bind=True, throttles=throttles)
    for name in ("crm", "account", "typo"):
        task.delay(5, name)

    with pytest.raises(ConfigurationError, match=r"no throttle 'typo'.*crm, account"):
        broker.run()
    assert broker.closed_throttles == [("crm", None, 30), ("account", "5", 30)]
