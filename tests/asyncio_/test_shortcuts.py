"""The shortcuts that the first async call applies must answer as Celery's and Kombu's code does."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.app import amqp
from celery.utils.collections import ConfigurationView
from celery.utils.saferepr import saferepr
from celery.utils.threads import _LocalStack
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kombu.utils.objects import cached_property

from celery_watermarks import install
from celery_watermarks.compat import async_methods

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary(max_size=3)
    | st.text(max_size=3)
    | st.text("a '\"\\\né", max_size=12)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(SCALARS, inner),
    max_leaves=5,
)


@pytest.fixture(scope="module", autouse=True)
def shortcuts():
    async_methods.sends()


@pytest.mark.parametrize(
    ("namespace", "configured"),
    [
        (None, {"task_default_queue": "new"}),
        (None, {"CELERY_DEFAULT_QUEUE": "old"}),
        ("CELERY", {"CELERY_TASK_DEFAULT_QUEUE": "prefixed", "CELERY_TASK_ACKS_LATE": False}),
    ],
)
@pytest.mark.parametrize("change", [{}, {"task_default_queue": None, "CELERY_ALWAYS_EAGER": True}])
def test_the_same_value_is_found(namespace, configured, change):
    app = Celery(broker="watermarks://", set_as_current=False)
    app.config_from_object(SimpleNamespace(**configured), namespace=namespace)
    install(app)
    app.conf.task_default_queue  # noqa: B018
    app.conf.update(change)

    for name in list(app.conf):
        assert app.conf[name] == ConfigurationView.__getitem__(app.conf, name), name
    assert app.conf.task_default_queue == app.conf["task_default_queue"]
    assert app.conf.task_always_eager == app.conf["task_always_eager"]
    with pytest.raises(KeyError):
        app.conf["no_such_setting"]


def test_a_setting_that_every_send_reads_follows_each_change():
    app = Celery(broker="watermarks://", set_as_current=False)
    install(app)
    assert app.conf.task_default_queue == "celery"
    app.conf.task_default_queue = "assigned"
    assert app.conf.task_default_queue == app.conf["task_default_queue"] == "assigned"
    app.conf.update(task_default_queue="updated")
    assert app.conf.task_default_queue == "updated"
    assert Celery(set_as_current=False).conf.task_default_queue == "celery"


def test_our_defaults_follow_the_broker():
    app = Celery(broker="watermarks://", set_as_current=False)
    install(app)
    assert app.conf.task_acks_late
    app.conf.broker_url = "redis://"
    assert not app.conf.task_acks_late


@settings(derandomize=True, max_examples=400)
@given(VALUES, st.none() | st.integers(0, 40) | st.just(1024), st.integers(0, 3))
@example(("it's",), 1024, 3)
@example({"path": "a\\b"}, 1024, 3)
@example(["a\n"], 1024, 3)
@example((1, 2, 3), 5, 3)
@example([[1]], 1024, 1)
def test_arguments_are_described_in_the_same_words(value, maxlen, maxlevels):
    assert amqp.saferepr is not saferepr
    assert amqp.saferepr(value, maxlen, maxlevels=maxlevels) == saferepr(value, maxlen, maxlevels)


def test_a_number_too_long_to_show_is_not_looked_at_past_the_limit():
    assert amqp.saferepr(["x" * 200, 10**5000], 100) == saferepr(["x" * 200, 10**5000], 100)


def test_each_thread_has_its_own_stack_of_tasks():
    tasks = _LocalStack()
    assert tasks.stack == []
    tasks.push("outer")
    tasks.push("inner")
    assert tasks.stack == ["outer", "inner"]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: tasks.stack).result() == []
    tasks.pop()
    tasks.pop()
    assert tasks.stack == []


def test_a_cached_property_is_computed_once_until_it_is_set_or_deleted():
    numbers = iter(range(9))

    class Owner:
        @cached_property
        def number(self):
            return next(numbers)

    owner = Owner()
    assert isinstance(Owner.number, cached_property)
    assert [owner.number, owner.number, Owner().number] == [0, 0, 1]
    owner.number = None
    assert owner.number is None
    del owner.number
    assert owner.number == 2
