import pytest

from tests.support.waiting import wait_for


@pytest.mark.long
def test_django_celery_beat_merges_runs_while_its_queue_is_full(make_site, script, ledger):
    site = make_site({"celery": {"hard": 1}}, result_backend="django-db")
    script(
        site,
        """
        from django_celery_beat.models import IntervalSchedule, PeriodicTask
        often = IntervalSchedule.objects.create(every=200_000, period="microseconds")
        PeriodicTask.objects.create(name="tick", task="note", args='["tick"]', interval=often)
        """,
    )
    scheduler = "--scheduler=django_celery_beat.schedulers:DatabaseScheduler"
    beat = site.start_celery("beat", scheduler, "--max-interval=1")
    beat.wait_for_log("beat entry 'tick' still waits there: the two runs were merged")
    assert site.status().depth == 1

    site.worker()

    wait_for(lambda: ledger.names("done").count("tick") >= 3, describe=beat.log)


def test_django_celery_results_follows_chords_the_outbox_and_dead_letters(
    make_site, script, ledger
):
    site = make_site(
        {"full": {"hard": 0}},
        result_backend="django-db",
        result_extended=True,
        options={"unregistered_grace": 0},
    )
    site.worker()
    source = """
        from celery import chord
        from django_celery_results.models import ChordCounter, TaskResult
        from celery_watermarks import QueueSaturated, queue_status
        from tests.support.waiting import wait_for

        def sum_of(queue):
            header = [tasks["add"].s(n, n).set(queue=queue) for n in (1, 2)]
            return chord(header, tasks["total"].s())

        with django.db.transaction.atomic():
            through_outbox = sum_of("celery").apply_async(outbox=True)
        direct = sum_of("celery").delay()
        try:
            sum_of("full").delay()
        except QueueSaturated:
            refused = True
        unknown, failed = app.send_task("no such task"), tasks["fail"].delay()
        wait_for(lambda: all(one.ready() for one in (through_outbox, direct, unknown, failed)))
        row = TaskResult.objects.get(task_id=direct.id)
        answer = {
            "sums": [through_outbox.result, direct.result],
            "row": [row.task_name, row.status, row.result],
            "failures": [unknown.state, failed.state],
            "dead": wait_for(lambda: queue_status(app, "celery").dead == 2),
            "refused": refused,
            "counters": ChordCounter.objects.count(),
        }
    """

    assert script(site, source) == {
        "sums": [6, 6],
        "row": ["total", "SUCCESS", "6"],
        "failures": ["FAILURE", "FAILURE"],
        "dead": True,
        "refused": True,
        "counters": 0,
    }
