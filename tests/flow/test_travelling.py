"""What a retry, a child, a workflow's next step and a replay keep of a message's flow."""

import json
from dataclasses import replace

import pytest
from celery import Task, chain, chord, group
from celery.app.task import Context

from celery_watermarks import ConfigurationError, Throttle, current_tenant, feed
from celery_watermarks.dead_letters.reviving import revive
from celery_watermarks.migration.entries import arrival_of, entry_of
from celery_watermarks.records import Flow, Letter
from celery_watermarks.testing import FakeBroker
from celery_watermarks.transport import flow_headers
from tests.flow.sending import define, flows, make_app

KEYS = {"tenant": "a", "ordering_key": "o", "unique_key": "u"}
BY_ITEM = [Throttle("crm", rate=1, by="item")]


@pytest.fixture(params=[True, False], ids=["installed", "url"])
def app(request):
    return make_app(installed=request.param)


def read_tenant(*_):
    return current_tenant()


def fail():
    raise KeyError


@pytest.mark.parametrize("options", [{}, {"headers": {"own": 1}}])
def test_a_retry_keeps_its_place_and_its_priority_and_never_merges(app, broker, options):
    def stumble(self, item):
        if not self.request.retries:
            raise self.retry(("changed",), **options)

    task = define(app, stumble, bind=True, throttles=BY_ITEM, ordered_by="item", debounce=1)
    task.apply_async(("first",), headers={flow_headers.PRIORITY: 64}, **KEYS)
    broker.run()

    retry = broker.sent[1]
    assert (retry.tenant, retry.ordering_key, retry.unique_key) == ("a", "o", None)
    assert retry.throttles == {"crm": "changed"}
    assert [message.lane for message in broker._store.accepted] == [0.5, 0.5]


def test_a_retry_stays_in_the_line_that_a_sender_without_the_code_chose(app, broker):
    def stumble(self, account):
        if not self.request.retries:
            raise self.retry()

    app.send_task("later", (5,), ordering_key="o")
    define(app, stumble, name="later", bind=True, tenant_by="account")
    broker.run()

    assert flows(broker) == [Flow("", "o")] * 2


def test_a_postponement_keeps_its_place():
    app = make_app()
    child = define(app, name="child")

    def parent():
        try:
            child.apply_async(queue="full")
        finally:
            broker.make_room("full")

    with FakeBroker(app) as broker:
        broker.fill("full", to="ceiling")
        define(app, parent, postpone=True).apply_async(**KEYS)
        broker.run()

    assert flows(broker) == [Flow("a", "o", "u"), Flow("a", "o"), Flow("a")]


def test_a_replacement_takes_the_place_and_not_the_throttles(app, broker):
    other = define(app, unique_by="account")
    task = define(app, lambda self, item: self.replace(other.s(1)), bind=True, throttles=BY_ITEM)
    app.conf.watermarks_tenant = lambda *_: "hook"
    task.apply_async((1,), **KEYS)
    broker.run()

    assert flows(broker)[1] == Flow("a", "o")


def test_a_child_inherits_the_tenant_alone_even_with_its_parent_s_headers(app, broker):
    child = define(app, base=Task)

    def parent(self, item):
        child.delay()
        child.apply_async(headers=self.request.headers)
        feed([child.s()])
        return self.tenant

    result = define(app, parent, bind=True, throttles=BY_ITEM).apply_async((1,), **KEYS)
    broker.run()

    assert flows(broker)[1:] == [Flow("a")] * 3
    assert (result.get(timeout=1), current_tenant()) == ("a", None)


def test_a_body_s_sends_merge(app, broker):
    child = define(app, unique_by=())
    result = define(app, lambda: [child.delay().duplicate for _ in "ab"]).delay()
    broker.run()

    assert result.get(timeout=1) == [False, True]


@pytest.mark.parametrize(
    ("build", "steps"),
    [
        (lambda s: chain(s(), s(), s()), 3),
        (lambda s: chain(s()), 1),
        (lambda s: group(s(), s()), 2),
        (lambda s: chord([s(), s()], s()), 3),
        (lambda s: chain(s(), group(s(), s()), s()), 4),
        (lambda s: s().set(link=s()), 2),
    ],
    ids=["chain", "short chain", "group", "chord", "both", "link"],
)
def test_a_workflow_keeps_its_tenant_and_no_step_merges(app, broker, build, steps):
    task = define(app, read_tenant, name="step", unique_by=())
    build(task.si).apply_async(tenant="a")
    broker.run()

    assert [(s.tenant, s.unique_key) for s in broker.sent if s.task == "step"] == [
        ("a", None)
    ] * steps


def test_an_errback_has_the_tenant_even_if_no_task_is_running(app, broker):
    errback = define(app, lambda task_id: None, name="errback", unique_by=())
    define(app, fail).apply_async(link_error=errback.s(), tenant="a")
    broker.run(throw=False)
    request = Context(id="lost", errbacks=[errback.s()], delivery_info={}, watermarks_tenant="b")
    app.backend.mark_as_failure("lost", KeyError(), request=request)

    assert flows(broker)[1:] == [Flow("a"), Flow("b")]


@pytest.mark.parametrize("value", [{"no": "key"}, "x" * 500, ""], ids=["dict", "long", "empty"])
def test_a_continuation_never_fails_for_its_keys(app, broker, value):
    options = {"ordered_by": "item", "tenant_by": lambda item: item["id"], "throttles": BY_ITEM}
    step = define(app, lambda item: "ran", **options)
    result = chain(define(app).s(item=value), step.s()).apply_async(tenant="a")
    broker.run()

    assert result.get(timeout=1) == "ran"
    assert (broker.sent[1].tenant, list(broker.sent[1].throttles)) == ("a", ["crm"])
    with pytest.raises(ConfigurationError, match=r"tenant_by of task.*raised"):
        step.delay(value)


def test_one_tenant_s_idempotency_key_does_not_swallow_another_s(app, broker):
    results = [
        app.send_task("elsewhere", idempotency_key="k", tenant=tenant)
        for tenant in ("a", "b", None, "a")
    ]

    assert [result.duplicate for result in results] == [False, False, False, True]
    assert len({sent.headers["watermarks_once"] for sent in broker.sent}) == 3


@pytest.mark.parametrize("url", [{}, {"broker_url": "memory://"}])
def test_eager_tasks_have_their_tenants(url):
    app = make_app(task_always_eager=True, **url)
    plain = define(app, read_tenant, base=Task)

    def parent(self, account):
        if not self.request.retries:
            raise self.retry()
        self.close_throttle("crm", 1)
        return self.tenant, plain.delay().get(disable_sync_subtasks=False)

    task = define(app, parent, bind=True, tenant_by="account", throttles=Throttle("crm", rate=1))

    assert task.delay(5).get() == ("5", "5")
    assert task.apply_async((5,), tenant="a").get() == ("a", "a")
    assert plain.apply((), {}, tenant="b").get() == "b"
    assert plain.delay().get() is None
    with pytest.raises(ConfigurationError, match="tenant is"):
        plain.apply_async(tenant=1.5)


def test_a_task_may_keep_a_tenant_of_its_own(app):
    task = define(app)
    task.tenant = "own"

    assert task.tenant == "own"


@pytest.mark.parametrize(
    ("priority", "options", "lane"),
    [(100, {}, 28 / 128), (-64, {}, 1.5), (100, {"control": True}, 0), (101, {}, 1), ("5", {}, 1)],
)
def test_the_finer_priority(app, broker, priority, options, lane):
    define(app).apply_async(headers={flow_headers.PRIORITY: priority}, **options)

    (message,) = broker._store.accepted
    row = replace(message, lane=flow_headers.whole_lane(message.lane))
    assert (message.lane, message.flow, flow_headers.restored(row).lane) == (lane, None, lane)


def replayed(message):
    letter = Letter("id", "celery", "failed", "", 0, 1, message.task_id, message.envelope)
    return revive(letter, "again", "celery")


def migrated(message):
    _, entry = entry_of(message.envelope, message.task_id)
    return arrival_of(entry, "celery", "again")[0]


@pytest.mark.parametrize("move", [replayed, migrated])
def test_a_replay_and_a_migration_keep_all_but_the_unique_key(app, broker, move):
    task = define(app, throttles=BY_ITEM, debounce=5)
    task.apply_async((1, 2), headers={flow_headers.PRIORITY: -64}, **KEYS)
    (message,) = broker._store.accepted

    moved = move(message)

    assert moved.flow == message.flow._replace(unique_key="", debounce_ms=0)
    assert (moved.task, moved.lane) == (task.name, 1.5)


@pytest.mark.parametrize("move", [replayed, migrated, flow_headers.restored])
def test_a_malformed_header_stops_nothing(app, broker, move):
    define(app).apply_async(headers={"own": "HERE"})
    (message,) = broker._store.accepted
    odd = json.dumps({name: [{"t": 1}] for name in flow_headers.NAMES})[1:-1]
    message.envelope = message.envelope.replace(b'"own":"HERE"', odd.encode())

    assert (move(message).flow, move(message).lane) == (None, 1)


def test_a_task_may_not_feed_the_line_that_it_leads(app, broker):
    row, errors = define(app, ordered_by="account"), []

    def feed_rows(account):
        feed([row.s("other")])
        try:
            feed([row.s(account)])
        except ConfigurationError as error:
            errors.append(str(error))

    define(app, feed_rows, ordered_by="account").delay("own")
    broker.run()

    assert [message.ordering_key for message in broker.sent] == ["own", "other"]
    assert "its own ordering key 'own'" in errors[0]
