import pytest
from celery import group

from celery_watermarks import QueueSaturated
from tests.support.waiting import PATIENCE

MARKS = {"*": {"soft": 3, "hard": 5}}
MARKED = ["tests.support.marked_tasks"]


@pytest.fixture
def stock(make_project, broker_url):
    return make_project(MARKS, broker_url=broker_url.replace("watermarks", "redis"), tasks=MARKED)


def test_stock_redis_gets_approximate_marks(stock):
    for _ in range(5):
        stock.marked.delay()

    with pytest.raises(QueueSaturated):
        stock.marked.delay()
    stock.urgent.delay()
    assert stock.app.control.purge() == 6


def test_on_stock_redis_a_workflow_that_has_begun_goes_on(stock):
    result = (stock.marked.s("value") | stock.marked.s()).delay()
    assert len(group([stock.marked.s()] * 20).delay()) == 20

    stock.worker()

    assert result.get(PATIENCE) == "value"
