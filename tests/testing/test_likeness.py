"""The fake answers each kind of send as a real queue at the same mark does."""

import pytest
from celery import chord, group

from celery_watermarks import QueueSaturated, feed, pressure
from celery_watermarks.testing import FakeBroker

MARKS = {"soft": 10, "hard": 20, "ceiling": 40}


def outcome(send):
    try:
        send()
    except QueueSaturated as refusal:
        return refusal.queue, refusal.reason, refusal.limit
    return "sent"


def answers(project, mark, run):
    noop = project.noop.si().set(queue="busy")
    found = {"pressure": pressure(project.app, "busy"), "state": project.status("busy").state}
    found["depth"] = project.status("busy").depth
    found["feed"] = outcome(lambda: feed([noop], timeout=0))
    found["ordinary"] = outcome(noop.delay)
    found["wait"] = outcome(lambda: noop.apply_async(on_saturated="wait", saturation_timeout=0.01))
    found["control"] = outcome(lambda: noop.apply_async(control=True))
    found["other queue"] = outcome(project.noop.delay)
    found["group"] = outcome(group(project.noop.si(), noop).delay)
    found["chord"] = outcome(chord([noop], project.noop.si()).delay)
    keyed = [project.noop.apply_async(idempotency_key=mark) for _ in range(2)]
    found["key"] = [result.duplicate for result in keyed], keyed[0].id == keyed[1].id
    from_body, continued = project.send.delay([noop]), project.echo.apply_async([1], link=noop)
    run()
    return {**found, "body": from_body.get(timeout=60), "link": continued.get(timeout=60)}


@pytest.mark.parametrize("mark", MARKS)
def test_at_each_mark(make_project, mark):
    project = make_project({"busy": MARKS})
    for _ in range(MARKS[mark]):
        project.noop.apply_async(queue="busy", control=True)
    with FakeBroker(project.app) as broker:
        broker.fill("busy", to=mark)
        fake = answers(project, mark, broker.run)

    assert fake == answers(project, mark, lambda: project.worker("--queues=celery"))
