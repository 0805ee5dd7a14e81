"""When a channel claims ahead, by a clock that the tests set."""

import pytest

from celery_watermarks.transport.consumer.application import Application
from celery_watermarks.transport.consumer.claim_ahead import ClaimAhead
from tests.support.waiting import wait_for
from tests.transport import set_clock

PREFETCH = 4


class Solo(Application):
    runs_in_its_loop = True


class Pooled(Application):
    runs_beside_its_loop = True


def policy_after(claim_seconds, task_seconds):
    policy, clock = ClaimAhead(), set_clock.Clock()
    policy.clock = clock
    clock.now += claim_seconds
    policy.note_claim(0)
    policy.note_batch(PREFETCH)
    for _ in range(PREFETCH):
        began_at = clock()
        clock.now += task_seconds
        policy.note_delivery(began_at)
    return policy


def answers(policy, application):
    return (
        policy.during_last_delivery(application, PREFETCH),
        policy.in_halves(application, PREFETCH),
    )


@pytest.mark.parametrize(
    ("task_seconds", "pays"), [(0.24, False), (0.26, True), (24, True), (26, False)]
)
def test_it_claims_ahead_while_a_round_trip_is_worth_hiding(task_seconds, pays):
    policy = policy_after(claim_seconds=1, task_seconds=task_seconds)

    assert answers(policy, Solo()) == (pays, False)
    assert answers(policy, Pooled()) == (False, pays)
    assert answers(policy, Application()) == (False, False)


@pytest.mark.parametrize("application", [Solo(), Pooled()])
def test_it_does_not_before_it_has_timed_anything(application):
    assert answers(ClaimAhead(), application) == (False, False)


@pytest.mark.parametrize("pool", ["solo", "prefork", "threads"])
def test_a_worker_with_a_backlog_claims_ahead(patient, make_project, ledger, pool):
    project = make_project(tasks=[set_clock.__name__])
    worker = project.worker(pool=pool)

    def keep_a_backlog():
        # Slow enough that the worker cannot empty its queue between two looks.
        for _ in range(50 - project.status().depth):
            project.work.delay("slow", 0.02)
        return ledger.count("claimed ahead")

    wait_for(keep_a_backlog, describe=worker.log)


def test_the_solo_pool_claims_in_halves_once_its_prefetch_is_large():
    assert policy_after(claim_seconds=1, task_seconds=1).in_halves(Solo(), 32)


@pytest.mark.parametrize(("runs_several", "task_seconds"), [(True, 0.2), (True, 0.3), (False, 0.2)])
def test_only_a_pool_without_an_order_claims_before_an_answer_is_due(runs_several, task_seconds):
    application = Pooled()
    application.runs_several = runs_several

    policy = policy_after(claim_seconds=1, task_seconds=task_seconds)

    assert policy.before_the_answer(application) == (runs_several and task_seconds == 0.2)


def test_the_solo_pool_claims_in_halves_while_messages_have_keys():
    policy = policy_after(claim_seconds=1, task_seconds=1)
    assert not policy.in_halves(Solo(), PREFETCH)

    policy.has_keys = True

    assert policy.in_halves(Solo(), PREFETCH)
