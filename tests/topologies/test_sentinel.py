import pytest
from kombu.exceptions import OperationalError

from celery_watermarks import ConfigurationError
from celery_watermarks.errors import UnsupportedStore
from devtools.servers import HOST, free_port
from tests.support.groups import MASTER_NAME, SentinelGroup
from tests.support.load import Load
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for

OPTIONS = {"master_name": MASTER_NAME, "lease_seconds": 3}


@pytest.fixture(scope="module")
def steady_group():
    with SentinelGroup(replicas=0, sentinels=1) as group:
        yield group


@pytest.mark.parametrize("fail", ["kill", long("freeze"), "planned"])
def test_a_failover_under_load_loses_no_send_that_was_on_every_replica(make_project, fail):
    with SentinelGroup(replicas=2) as group:
        options = {**OPTIONS, "wait_for_replicas": 2, "wait_timeout": 1, "socket_timeout": 3}
        project = make_project(broker_url=group.url(), options=options)
        worker = project.worker(pool="prefork")
        old = group.master()

        with Load(project) as load:
            load.wait_for_progress()
            if fail == "planned":
                wait_for(lambda: _begin_failover(group))
            else:
                getattr(old, fail)()
            wait_for(lambda: group.master() is not old)
            # The old master comes back as the second replica.
            old.kill()
            old.start()
            group.ask(old, "REPLICAOF", HOST, group.master().port)
            load.wait_for_progress()

        load.assert_none_is_missing()
        assert wait_for(lambda: project.app.control.ping(limit=1))
        assert worker.stop() == 0


def _begin_failover(group):
    try:
        return group.ask(group.sentinels[0], "SENTINEL", "FAILOVER", MASTER_NAME)
    except Exception as error:
        if "NOGOODSLAVE" not in str(error):
            raise


def test_senders_and_results_wait_through_a_failover(make_project, stop_listening):
    with SentinelGroup() as group:
        url = group.url()
        project = make_project(broker_url=url, result_backend=url, options=OPTIONS)
        project.worker()
        assert project.add.delay(1, 2).get(PATIENCE) == 3

        with Load(project) as load:
            load.wait_for_progress()
            group.master().kill()
            group.sentinels[0].kill()
            load.wait_for_progress()

        assert load.errors == []
        assert project.add.delay(2, 3).get(PATIENCE) == 5
        stop_listening(project)


def test_sends_go_on_while_every_sentinel_is_down(make_project):
    with SentinelGroup(replicas=0, sentinels=1) as group:
        project = make_project(broker_url=group.url(), options=OPTIONS)
        with Load(project) as load:
            wait_for(lambda: load.accepted)
            group.sentinels[0].kill()
            before = len(load.accepted)
            wait_for(lambda: len(load.accepted) > before + 100)

        assert load.errors == []


def test_an_old_master_that_still_takes_writes_is_left(make_project):
    with SentinelGroup(sentinels=1) as group:
        project = make_project(broker_url=group.url(), options=OPTIONS)
        project.noop.delay()
        old = group.master()
        # Sentinel now cannot demote it, as if they were cut off from each other.
        group.ask(old, "ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client")
        wait_for(lambda: _begin_failover(group))
        wait_for(lambda: group.master() is not old)
        size = group.ask(group.master(), "DBSIZE")

        def reaches_the_new_master():
            project.noop.apply_async(queue="later")
            return group.ask(group.master(), "DBSIZE") > size

        wait_for(reaches_the_new_master)
        assert "role:master" in group.ask(old, "INFO", "replication")


@pytest.mark.parametrize("scheme", ["watermarks+sentinel://", "sentinel://", ""])
def test_any_sentinel_in_the_list_will_do(make_project, stop_listening, steady_group, scheme):
    places = f"{HOST}:{free_port()};{scheme}{HOST}:{steady_group.sentinels[0].port}"
    url = f"watermarks+sentinel://{places}/2?master_name={MASTER_NAME}"
    project = make_project(broker_url=url, result_backend=url)
    project.app.control.purge()

    project.add.delay(1, 2)
    stop_listening(project)

    assert project.status().depth == 1
    assert "db2:" in steady_group.ask(steady_group.master(), "INFO", "keyspace")
    assert project.app.connection().clone().as_uri().count("watermarks+sentinel://") == 2


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({}, ConfigurationError, "Set master_name"),
        ({"master_name": "shpo"}, OperationalError, "watches no master named 'shpo'"),
        ({**OPTIONS, "min_other_sentinels": 1}, OperationalError, "min_other_sentinels"),
        ({**OPTIONS, "sentinel_kwargs": {"pasword": "x"}}, ConfigurationError, "'pasword'"),
    ],
)
def test_a_wrong_option_is_named(make_project, steady_group, options, error, text):
    project = make_project(broker_url=steady_group.url(), options={**options, "max_retries": 0})

    with pytest.raises(error, match=text):
        project.noop.delay()


def test_a_plain_url_on_a_sentinel_says_so(make_project, steady_group):
    project = make_project(broker_url=f"watermarks://{HOST}:{steady_group.sentinels[0].port}")

    with pytest.raises(UnsupportedStore, match=r"watermarks\+sentinel://"):
        project.noop.delay()
