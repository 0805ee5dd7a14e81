"""Which tenant, keys and throttles a send gets, and which options are refused."""

from enum import Enum
from uuid import UUID

import pytest
from celery import Celery, Task, chain, group
from celery.app import builtins

from celery_watermarks import ConfigurationError, Throttle, WatermarkTask
from celery_watermarks.producer.flows import missing_headers
from celery_watermarks.records import Allowance, Flow, ThrottleUse
from celery_watermarks.testing import FakeBroker
from celery_watermarks.transport import flow_headers
from tests.flow.sending import define, flows, make_app, work


class Plan(str, Enum):
    FREE = "free"


def tenant_of_item(name, args, kwargs):
    return kwargs.get("item")


@pytest.mark.parametrize(
    ("rate", "a_second"),
    [
        *[("10/s", 10), ("120/m", 2), ("1800/h", 0.5), (3, 3), ("3", 3), ("0.5/s", 0.5)],
        *[(" 120 / Minute ", 2), ("5/10s", 0.5), ("86,400/day", 1)],
    ],
)
def test_a_rate_as_people_type_it(rate, a_second):
    assert Throttle("crm", rate=rate).allowance == Allowance(a_second)


@pytest.mark.parametrize(
    "options",
    [
        *[{"rate": rate} for rate in ("10/ms", "0/s", -1, "fast", "nan", True, "1/0s")],
        *[{}, {"concurrency": 0}, {"concurrency": 1, "burst": 2}, {"rate": 1, "by": 5}],
    ],
    ids=str,
)
def test_an_impossible_throttle(options):
    with pytest.raises(ConfigurationError, match="hrottle 'crm'"):
        Throttle("crm", **options)


def test_all_that_a_task_declares_reaches_the_store(app, broker):
    throttles = [Throttle("crm", rate="10/s", burst=3), Throttle("one", concurrency="2", by="item")]
    options = {"tenant_by": "account", "ordered_by": "item", "unique_by": ("account", "item")}
    define(app, throttles=throttles, debounce="1.5", **options).delay(5, item="x")

    uses = (
        ThrottleUse("crm", "", Allowance(10, None, 3)),
        ThrottleUse("one", "x", Allowance(None, 2)),
    )
    assert flows(broker) == [Flow("5", "x", "5:x", 1500, uses)]
    assert broker.sent[0].headers["watermarks_tenant"] == "5"


def test_a_plain_task_has_no_flow_and_no_more_bytes(app, broker):
    task = define(app)
    task.delay()
    task.apply_async(tenant=None, ordering_key=None, unique_key=None)

    assert flows(broker) == [None, None]
    first, second = (message.envelope for message in broker._store.accepted)
    assert first == second
    assert b"watermarks" not in first


def bound(self, first, account="usual"): ...
def keyword_only(*rows, account): ...
def any_keyword(first=None, **options): ...


@pytest.mark.parametrize(
    ("function", "by", "args", "kwargs", "tenant"),
    [
        (bound, "account", (1, 2), {}, "2"),
        (bound, "account", (1,), {"account": UUID(int=1)}, str(UUID(int=1))),
        (bound, " account", (1,), {}, "usual"),
        (bound, ["first", "account"], ("a:b", "c"), {}, "a\\:b:c"),
        (bound, ("account",), (1, Plan.FREE), {}, "free"),
        (bound, lambda account: account.upper(), (1,), {}, "USUAL"),
        (bound, lambda account, **_: account, (1, 2), {}, "2"),
        (bound, lambda a, b: a + b, (1, 2), {}, "3"),
        (bound, lambda *args, **kwargs: kwargs["account"], (1,), {"account": 2}, "2"),
        (bound, lambda self, first: (self.name, first), (1,), {}, "it:1"),
        (keyword_only, "account", (1, 2), {"account": "é\0 \n"}, "é\0 \n"),
        (any_keyword, "account", (), {"account": 0}, "0"),
        (any_keyword, lambda account: account, (1,), {"account": 7}, "7"),
        (any_keyword, "account", (), {}, None),
        (work, ("account", "item"), (), {}, None),
    ],
)
def test_how_an_argument_is_found(app, broker, function, by, args, kwargs, tenant):
    define(app, function, name="it", bind=function is bound, tenant_by=by).delay(*args, **kwargs)

    assert flows(broker) == [tenant and Flow(tenant)]


def test_a_task_that_is_a_class(app, broker):
    class Import(WatermarkTask):
        name, ordered_by = "import", "row"

        def tenant_by(self, account):
            return f"{self.name} {account}"

        def run(self, account, row): ...

    app.register_task(Import()).delay(1, 2)

    assert flows(broker) == [Flow("import 1", "2")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tenant_by": "acount"}, "'acount', which is not an argument.*first, account"),
        ({"ordered_by": ("first", "self")}, "'self', which is not an argument"),
        ({"unique_by": lambda acount: acount}, "'acount', which is not an argument"),
        ({"throttles": [Throttle("crm", rate=1, by="id")]}, "throttle 'crm' of task.*'id'"),
        ({"throttles": ["10/s"]}, "a list such as"),
        ({"throttles": [Throttle("crm", rate=1)] * 2}, "'crm' twice"),
        ({"unique_by": True}, "an argument's name"),
        ({"unique_by": "first", "debounce": -1}, "debounce of task"),
        ({"ordered_by": "first", "on_saturated": "spill"}, "could overtake"),
    ],
)
def test_a_mistake_fails_when_the_task_is_defined(app, options, message):
    with pytest.raises(ConfigurationError, match=message):
        define(app, bound, bind=True, **options)


@pytest.mark.parametrize("option", ["tenant", "ordering_key", "unique_key"])
@pytest.mark.parametrize("key", ["é" * 101, "\ud800", "", 1.5, True, {"id": 1}], ids=range(6))
def test_a_bad_key_is_refused_and_nothing_is_sent(app, broker, option, key):
    task = define(app)

    with pytest.raises(ConfigurationError, match=f"^{option} is"):
        task.apply_async(**{option: key})
    with pytest.raises(ConfigurationError, match=f"^{option} is"):
        chain(task.si(), task.si().set(**{option: key})).delay()

    assert broker.sent == []


def test_a_call_s_options_with_the_url_alone():
    app = make_app(installed=False)
    plain = define(app, base=Task)
    keyed = define(app, base=Task, throttles=Throttle("crm", rate=1))
    with FakeBroker(app) as broker:
        app.send_task("elsewhere", tenant="é" * 100, ordering_key=(1, 2), unique_key=3)
        plain.apply_async(tenant=5, headers={"own": 1})
        app.send_task(keyed.name)

    throttled = Flow(throttles=(ThrottleUse("crm", "", Allowance(1)),))
    assert flows(broker) == [Flow("é" * 100, "1:2", "3"), Flow("5"), throttled]
    assert broker.sent[1].headers["own"] == 1


@pytest.mark.parametrize("hook", [tenant_of_item, f"{__name__}.tenant_of_item"])
def test_the_order_of_precedence(app, broker, hook):
    child = define(app, tenant_by="account")

    def send():
        child.apply_async(("task",), {"item": "hook"}, tenant="call")
        child.delay("task", item="hook")
        child.delay(item="hook")
        child.delay()

    define(app, send).apply_async(tenant="parent")
    app.conf.watermarks_tenant = hook
    broker.run()

    assert [flow.tenant for flow in flows(broker)[1:]] == ["call", "task", "hook", "parent"]


def test_the_hook_under_django_s_namespace():
    app = make_app()
    app = Celery(broker=app.conf.broker_url, set_as_current=False)
    app.config_from_object({"CELERY_WATERMARKS_TENANT": tenant_of_item}, namespace="CELERY")
    with FakeBroker(app) as broker:
        app.send_task("elsewhere", kwargs={"item": 1})

    assert flows(broker) == [Flow("1")]


def test_a_hook_that_is_no_function(app, broker):
    app.conf.watermarks_tenant = "acme"

    with pytest.raises(ConfigurationError, match=r"watermarks_tenant is 'acme'.*a function"):
        define(app).delay()


@pytest.mark.parametrize(
    "option", ["tenant_by", "ordered_by", "unique_by", "debounce", "throttles"]
)
def test_a_task_s_option_on_a_call(app, broker, option):
    with pytest.raises(ConfigurationError, match=r"on a call has no effect.*on the task"):
        define(app).apply_async(**{option: "account"})


@pytest.mark.parametrize("base", [Task, WatermarkTask])
@pytest.mark.parametrize("option", ["tenant", "ordering_key", "unique_key"])
def test_a_call_s_option_on_a_task(app, broker, base, option):
    with pytest.raises(ConfigurationError, match=r"no effect.*on each call.*give the task \w+_by"):
        define(app, base=base, **{option: "account"}).delay()


def test_a_call_s_option_in_a_route(make_project):
    project = make_project(task_routes={"mail.*": {"queue": "mail", "tenant": "a"}})

    with pytest.raises(ConfigurationError, match=r"route for 'mail.*no effect"):
        project.noop.delay()


def test_debounce_needs_a_key(app, broker):
    task = define(app, debounce=5)
    task.apply_async(unique_key="k")

    with pytest.raises(ConfigurationError, match="no effect without a unique key"):
        task.delay()
    assert flows(broker) == [Flow(unique_key="k", debounce_ms=5000)]


def test_debounce_on_a_plain_task_is_the_user_s_own_until_it_meets_a_key(app, broker):
    task = define(app, base=Task, debounce=5)
    task.delay()

    with pytest.raises(ConfigurationError, match="needs base=WatermarkTask"):
        task.apply_async(unique_key="k")


def test_a_base_class_for_the_whole_app_spares_celery_s_own_tasks():
    class PerAccount(WatermarkTask):
        tenant_by = "account"

    url = make_app().conf.broker_url
    app = Celery(broker=url, task_cls=PerAccount, set_as_current=False)
    builtins.add_backend_cleanup_task(app)
    task = app.task(work, shared=False, lazy=False)

    with FakeBroker(app) as broker:
        task.delay(5)
        app.send_task("celery.backend_cleanup")
    assert flows(broker) == [Flow("5"), None]


def test_protocol_1_has_all_but_merging():
    app = make_app(task_protocol=1)
    with FakeBroker(app) as broker:
        define(app).apply_async(tenant="a", ordering_key="k")
        with pytest.raises(ConfigurationError, match="task_protocol = 2"):
            define(app).apply_async(unique_key="k")

    assert flows(broker) == [Flow("a", "k")]


def test_a_message_that_may_merge_does_not_name_its_id(app, broker):
    define(app).apply_async(unique_key="k", task_id=UUID(int=7))

    (message,) = broker._store.accepted
    assert message.flow.unique_key
    assert UUID(int=7).hex[-12:].encode() not in message.envelope


def test_spill_with_an_ordering_key(app, broker, monkeypatch):
    monkeypatch.setattr("celery_watermarks.outbox.storage._storage", object())
    task = define(app)

    with pytest.raises(ConfigurationError, match="could overtake"):
        task.apply_async(ordering_key="k", on_saturated="spill")
    with pytest.raises(ConfigurationError, match="could overtake"):
        group(task.s().set(ordering_key="k"), task.s().set(on_saturated="spill")).delay()

    assert broker.sent == []


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        *[({name: "account"}, {}) for name in ("tenant_by", "ordered_by", "unique_by")],
        ({"throttles": [Throttle("crm", rate=1)]}, {}),
        *[({}, {name: "k"}) for name in ("tenant", "ordering_key", "unique_key")],
    ],
    ids=str,
)
def test_on_another_broker(declared, given):
    task = define(Celery(broker="memory://", set_as_current=False), **declared)

    with pytest.raises(ConfigurationError, match=f"{[*declared, *given][0]} needs a watermarks://"):
        task.apply_async((1,), **given)


def unread():
    raise AssertionError("The body was read.")


def test_what_a_worker_adds_to_a_message_from_a_sender_without_the_code(app):
    throttles = [Throttle("crm", concurrency=1, by="item")]
    task = define(app, tenant_by="account", ordered_by="item", throttles=throttles)

    added = missing_headers(task, {}, lambda: ([1], {"item": "x" * 300}))
    flow = flow_headers.flow_in(added)

    assert (flow.tenant, flow.ordering_key[:3], flow.throttles[0].name) == ("1", "xxx", "crm")
    assert missing_headers(task, added, unread) is None
    assert missing_headers(define(app, tenant_by="account"), {}, unread) is None

    own = flow_headers.headers_of(Flow("own", "key", "merged"))
    flow = flow_headers.flow_in(missing_headers(task, own, lambda: ([1, 2], {})))
    assert flow[:3] == ("own", "key", "")


@pytest.mark.parametrize("arguments", [([], {}), ([1.5, {}], None), (5, 5)])
def test_a_worker_asks_only_once_for_a_key_that_is_not_to_be_had(app, arguments):
    task = define(app, ordered_by="account")

    added = missing_headers(task, {}, lambda: arguments)

    assert flow_headers.flow_in(added) is None
    assert missing_headers(task, added, unread) is None


@pytest.mark.parametrize(
    "keys",
    [
        *[5, "text", [], {"o": 5, "u": [], "d": "x"}, {"o": "x" * 201}, {"t": 5}],
        {"t": [5, [], ["crm", "", "fast", None, 1], ["crm", "", 0, None, 1], ["", "", 1, 1, 1]]},
    ],
)
def test_a_malformed_header_is_no_flow(keys):
    assert flow_headers.flow_in({flow_headers.KEYS: keys, flow_headers.TENANT: {}}) is None
