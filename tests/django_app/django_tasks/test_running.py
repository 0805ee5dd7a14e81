"""Django's tasks on one real prefork worker, which was started without -Q."""

import os
from datetime import timedelta

import celery
import pytest
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded
from django.db import transaction
from django.tasks import task_backends
from django.tasks.exceptions import TaskResultMismatch
from django.utils import timezone

from celery_watermarks import TaskBuried, dead_letters
from celery_watermarks.operations import control
from tests.django_app.django_tasks.helpers import errors_of, finished, letter_of, reaching, tasks
from tests.django_app.helpers import effects, on_server, take
from tests.support.waiting import wait_for

pytestmark = [on_server, pytest.mark.usefixtures("served")]


def test_a_result_is_true_from_start_to_end(fleet, ledger):
    before = timezone.now()
    sent = tasks.hold.using(priority=-3).enqueue()
    assert (sent.status, sent.attempts, sent.started_at) == ("READY", 0, None)

    wait_for(lambda: ledger.count("started"))
    running = tasks.hold.get_result(sent.id)
    assert (running.status, running.finished_at) == ("RUNNING", None)
    assert running.worker_ids == [fleet.worker_process.name]

    ledger.open_gate()
    done = finished(sent)
    assert (done.status, done.return_value, done.errors) == ("SUCCESSFUL", "RUNNING", [])
    assert (done.task, done.backend, done.enqueued_at) == (sent.task, "default", sent.enqueued_at)
    assert before <= done.enqueued_at <= done.started_at <= done.finished_at <= timezone.now()
    assert done.last_attempted_at == done.started_at
    sent.refresh()
    assert sent == done
    with pytest.raises(TaskResultMismatch):
        tasks.echo.get_result(sent.id)

    assert ledger.names(f"task_started {sent.id}") == [["Backend", "RUNNING", 1, None]]
    told = wait_for(lambda: ledger.names(f"task_finished {sent.id}"))
    assert told == [["Backend", "SUCCESSFUL", 1, None]]


def test_values_are_plain_json_both_ways():
    like_kombus = {"__type__": "decimal", "__value__": {"__type__": "x", "__value__": 1}}
    sent = tasks.echo.enqueue((1, b"two"), like_kombus, self_={3: None})

    expected = [[[1, "two"], like_kombus], {"self_": {"3": None}}]
    done = finished(sent)
    assert [sent.args, sent.kwargs] == [done.args, done.kwargs] == done.return_value == expected
    assert errors_of(finished(tasks.return_a_set.enqueue())) == [TypeError]


def test_queues_and_aliases(served):
    assert finished(tasks.mail.enqueue()).return_value == "mail"
    assert finished(tasks.mail.using(queue_name="default").enqueue()).return_value == "celery"

    moved = finished(tasks.usually_inline.using(backend="second").enqueue())
    assert (moved.backend, moved.task.backend) == ("second", "second")
    assert moved.return_value != os.getpid()
    assert task_backends["default"].get_result(moved.id) == moved


def test_a_task_may_be_sent_by_name_as_beat_sends_it(served):
    sent = served.app.tasks[tasks.mail.module_path].apply_async()

    assert sent.get(timeout=30) == "mail"
    found = tasks.mail.get_result(sent.id)
    assert (found.status, found.enqueued_at, found.attempts) == ("SUCCESSFUL", None, 1)
    assert found.task == tasks.mail


def test_a_message_cannot_name_a_function_that_is_no_task(served, fleet, ledger):
    for name in (f"{tasks.__name__}.undeclared", "this.s"):
        served.app.send_task(name, headers={"django_task": {}})
        fleet.worker_process.wait_for_log(f"no task named {name!r}")

    assert not ledger.count("done")
    assert "Zen of Python" not in fleet.worker_process.log()


def test_run_after():
    due = timezone.now() + timedelta(seconds=0.5)

    done = finished(tasks.echo.using(run_after=due).enqueue())

    assert done.task.run_after == due
    assert done.started_at >= due - timedelta(milliseconds=1)


def test_a_retry_counts_as_an_attempt_and_keeps_its_error(ledger):
    done = finished(tasks.stumble.using(priority=9).enqueue(failures=2))

    assert (done.return_value, done.attempts, errors_of(done)) == ([3, 2], 3, [KeyError] * 2)
    assert "raise KeyError(context.attempt)" in done.errors[1].traceback
    assert done.started_at < done.last_attempted_at
    assert done.task.priority == 9
    assert ledger.count(f"task_started {done.id}") == 3
    assert len(wait_for(lambda: ledger.names(f"task_finished {done.id}"))) == 1


def test_an_error_that_does_not_pickle_keeps_its_class(ledger):
    sent = tasks.decline.enqueue()

    wait_for(lambda: ledger.names(f"task_finished {sent.id}"))

    assert errors_of(finished(sent)) == [tasks.Declined]


def test_a_task_is_ready_while_it_waits_for_its_retry():
    waiting = reaching(tasks.retry_much_later.enqueue(), lambda found: found.errors)

    assert (waiting.status, waiting.attempts, waiting.finished_at) == ("READY", 1, None)


def test_a_task_without_a_result_still_counts_its_attempts(ledger):
    tasks.stumble_unrecorded.enqueue()

    assert wait_for(lambda: ledger.names("done")) == [3]


def test_a_failure_is_buried_under_its_name_and_replays(served, ledger):
    sent = tasks.stumble.enqueue(failures=3)
    letter = letter_of(served, sent.id)

    failed = finished(sent)
    assert (failed.status, failed.attempts, errors_of(failed)) == ("FAILED", 3, [KeyError] * 3)
    assert dead_letters.task_of(letter) == tasks.stumble.module_path
    assert ledger.names(f"task_finished {sent.id}") == [["Backend", "FAILED", 3, "KeyError"]]

    control.pause(served.app, "celery")
    dead_letters.replay(served.app, [letter])
    waiting = tasks.stumble.get_result(sent.id)
    control.resume(served.app, "celery")
    assert (waiting.status, waiting.finished_at, len(waiting.errors)) == ("READY", None, 3)

    done = finished(sent)
    assert (done.return_value, done.attempts, len(done.errors)) == ([4, 3], 4, 3)


def test_a_replay_that_fails_again_is_failed_again(served):
    sent = tasks.return_a_set.enqueue()

    dead_letters.replay(served.app, [letter_of(served, sent.id)])

    again = reaching(sent, lambda found: found.attempts == 2 and found.is_finished)
    assert (again.status, errors_of(again)) == ("FAILED", [TypeError] * 2)


def test_a_redelivery_is_an_attempt_and_a_burial_is_a_failure(served):
    sent = tasks.die.enqueue(times=2)
    letter = letter_of(served, sent.id)

    buried = finished(sent)
    assert (buried.status, buried.attempts, errors_of(buried)) == ("FAILED", 2, [TaskBuried])

    dead_letters.replay(served.app, [letter])
    done = finished(sent)
    assert (done.return_value, done.attempts, errors_of(done)) == (3, 3, [TaskBuried])


def test_time_limits(ledger):
    hard, soft = tasks.overrun.enqueue(), tasks.overrun_asleep.enqueue()

    if celery.VERSION >= (5, 7):
        assert wait_for(lambda: ledger.names(f"task_finished {hard.id}"))[0][1:3] == ["FAILED", 1]
    assert errors_of(finished(hard)) == [TimeLimitExceeded]
    assert errors_of(finished(soft)) == [SoftTimeLimitExceeded]
    assert wait_for(lambda: ledger.names("done")) == ["cancelled"]


def test_other_endings(served):
    assert finished(tasks.ignore.enqueue()).return_value is None
    cancelled = finished(tasks.cancel_itself.enqueue())
    assert (cancelled.status, cancelled.attempts) == ("FAILED", 1)

    later = tasks.echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
    served.app.control.revoke(later.id)
    assert errors_of(finished(later)) == [TaskRevokedError]


def test_a_postponed_task_is_ready(served):
    tasks.echo.using(backend="second", queue_name="full").enqueue()
    with transaction.atomic("server"):
        for _ in range(10):
            tasks.echo.using(backend="second", queue_name="full").enqueue()
    wait_for(lambda: served.status("full").depth == 11)

    sent = tasks.send_to.enqueue("full")

    assert reaching(sent, lambda found: found.attempts and found.status == "READY").errors == []
    take(served, "full")
    assert finished(sent).status == "SUCCESSFUL"


def test_tenants_order_and_merging(served, ledger):
    control.pause(served.app, "celery")
    steps = [tasks.for_account.enqueue("acme", step) for step in range(6)]
    first, second = tasks.reindex.enqueue(7, revision=1), tasks.reindex.enqueue(7, revision=2)
    control.resume(served.app, "celery")

    assert finished(steps[-1]).return_value == "acme"
    assert ledger.names("done") == list(range(6))
    merged = finished(first)
    assert (second.id, merged.kwargs, merged.return_value) == (first.id, {"revision": 2}, 2)


def test_once_holds_for_a_coroutine_and_for_what_it_enqueues(ledger):
    with transaction.atomic("server"):
        sent = tasks.pay.enqueue("order 1")

    done = finished(sent)

    assert (done.status, done.attempts, done.enqueued_at) == ("SUCCESSFUL", 2, sent.enqueued_at)
    assert effects() == ["order 1"]
    assert wait_for(lambda: ledger.names("done")) == ["receipt 2"]


def test_a_broken_database_connection_harms_no_later_task():
    for sent in [tasks.lose_the_connection.enqueue() for _ in range(4)]:
        finished(sent)

    assert finished(tasks.meet.enqueue("after", 1)).status == "SUCCESSFUL"
