"""Those tests that need a worker of their own."""

import pytest
from celery.exceptions import NotRegistered

from celery_watermarks import ConfigurationError
from devtools.servers import HOST, RedisServer
from tests.django_app.django_tasks.helpers import errors_of, finished, tasks
from tests.django_app.helpers import on_server
from tests.support.project import POOLS
from tests.support.tiers import usually
from tests.support.waiting import PATIENCE, wait_for

pytestmark = on_server


@pytest.mark.parametrize("pool", usually("threads", "gevent", of=POOLS))
def test_coroutines_run_side_by_side_and_pass_their_tenant_on(site, pool):
    site.worker(pool=pool, concurrency=3)
    names = ["acme"] if pool == "solo" else ["acme", "globex", "initech"]

    sent = [tasks.meet.enqueue(name, len(names)) for name in names]

    children = [tasks.whose.get_result(finished(result).return_value) for result in sent]
    assert [finished(child).return_value for child in children] == names


@pytest.mark.long
def test_eventlet_says_that_it_cannot_run_a_coroutine(site):
    site.worker(pool="eventlet")

    assert errors_of(finished(tasks.meet.enqueue("acme", 1))) == [ConfigurationError]


def test_higher_priorities_go_first_and_a_chosen_queue_is_the_only_one(make_site, ledger, patient):
    site = make_site(task_default_priority=5, options={"unregistered_grace": 0})
    for priority in (0, -100, 1, -1, 100):
        tasks.note.using(priority=priority).enqueue(priority)
    site.ours.apply_async(["celery's 0"], priority=0)
    site.urgent.delay("control")
    mail = tasks.mail.enqueue()

    site.worker("--queues=celery")

    wait_for(lambda: ledger.count("done") == 7)
    assert ledger.names("done") == ["control", 100, 1, 0, "celery's 0", -1, -100]
    assert tasks.mail.get_result(mail.id).status == "READY"


def test_a_task_runs_while_its_result_backend_is_down(make_site, ledger, caplog):
    with RedisServer() as results:
        site = make_site(
            result_backend=f"redis://{HOST}:{results.port}/0",
            result_backend_transport_options={"retry_policy": {"max_retries": 0}},
        )
        results.kill()

        tasks.note.enqueue("ran")
        site.worker()

        assert wait_for(lambda: ledger.names("done")) == ["ran"]
        assert "get_result may not know" in caplog.text


def test_a_task_that_no_worker_knows_fails(make_site, monkeypatch):
    site = make_site(options={"unregistered_grace": 0})
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.django_app.site.settings")
    site.worker()

    failed = finished(tasks.echo.enqueue())

    assert (failed.attempts, errors_of(failed)) == (0, [NotRegistered])


def test_a_worker_does_not_start_without_all_its_tasks(site, tmp_path, monkeypatch):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "__init__.py").touch()
    (tmp_path / "broken" / "tasks.py").write_text("import no_such_module")
    (tmp_path / "with_broken.py").write_text(
        "from tests.django_app.django_tasks.settings import *\nINSTALLED_APPS += ['broken']"
    )
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "with_broken")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    worker = site.worker(wait=False)

    assert worker.popen.wait(PATIENCE) == 1
    assert "cannot load the project's tasks: ModuleNotFoundError" in worker.log()
