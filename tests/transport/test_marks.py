import gc
import logging
import pickle
import tracemalloc

import pytest
from kombu import Queue

from celery_watermarks import MessageTooLarge, QueueSaturated, signals
from tests.support.tiers import long
from tests.support.waiting import PATIENCE, wait_for

RACERS = """
import multiprocessing
from tests.support.app import app, Ledger, _description

def race():
    ledger = Ledger(_description["ledger_port"])
    ledger.write("ready")
    ledger.wait_at_gate()
    for _ in range(200):
        try:
            app.send_task("noop", ignore_result=True)
            ledger.write("accepted")
        except Exception as error:
            ledger.write("refused", type(error).__name__)

# Imported once for all eight, which have no connection yet.
import celery_watermarks.app.transport
racers = [multiprocessing.get_context("fork").Process(target=race) for _ in range(8)]
for racer in racers:
    racer.start()
for racer in racers:
    racer.join()
assert [racer.exitcode for racer in racers] == [0] * 8
"""


def test_eight_racing_processes_get_exactly_the_mark_and_one_warning(make_project, ledger):
    project = make_project({"*": {"soft": 100, "hard": 500}}, install=False)
    racers = project.start("-c", RACERS)
    wait_for(lambda: ledger.count("ready") == 8)

    ledger.open_gate()

    assert racers.popen.wait(PATIENCE) == 0
    assert ledger.count("accepted") == project.status().depth == 500
    assert ledger.names("refused") == ["QueueSaturated"] * 1100
    assert racers.log().count("soft mark") == 1


def publish_with_kombu(project):
    with project.app.producer_or_acquire() as producer:
        producer.publish({"plain": True}, routing_key="celery", retry=True)


@pytest.mark.parametrize(
    "send",
    [
        lambda project: project.note.delay(),
        lambda project: project.note.apply_async(countdown=60),
        lambda project: project.app.send_task("anything"),
        publish_with_kombu,
    ],
)
def test_a_refusal_reaches_the_caller_unretried(make_project, send):
    project = make_project({"*": {"hard": 3}})
    assert project.fill() == 3

    with pytest.raises(QueueSaturated) as caught:
        send(project)

    refusal = pickle.loads(pickle.dumps(caught.value))
    assert (refusal.queue, refusal.depth, refusal.limit, refusal.reason) == ("celery", 3, 3, "hard")
    assert 1 <= refusal.retry_after <= 60
    assert all(
        part in str(refusal) for part in ("'celery'", "depth 3", "limit of 3", "add workers")
    )
    assert project.status().counters["refused"] == 2


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("times", "install"), [(1_000, False), long((10_000, True)), long((10_000, False))]
)
def test_refusals_leave_nothing_behind(make_project, broker_url, client, install, times):
    project = make_project({"*": {"hard": 1}}, result_backend=broker_url, install=install)
    project.fill()

    def refuse(times):
        for _ in range(times):
            with pytest.raises(QueueSaturated):
                project.note.delay()
        gc.collect()
        return (
            client.dbsize(),
            client.info()["total_connections_received"],
            client.pubsub_channels(),
        )

    # Python 3.10 gives each function a cache of its own at its 1,024th call.
    before = refuse(1_100)
    tracemalloc.start()
    try:
        after = refuse(times)
        grown, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert after == before
    assert after[2] == []
    assert grown < 50_000
    assert max(int(other["omem"]) for other in client.client_list()) == 0


def test_bytes_are_bounded(make_project):
    project = make_project({"*": {"hard_bytes": "10 kb"}})

    assert project.fill(args=["x" * 2000], argsrepr="()") == 4

    assert project.status().state == "saturated"
    assert 8_000 < project.status().bytes <= 10_000
    with pytest.raises(QueueSaturated, match="never fit") as caught:
        project.noop.delay("x" * 20_000)
    assert (caught.value.reason, caught.value.limit) == ("hard_bytes", 10_000)


def test_a_message_over_the_limit_is_refused_clearly(make_project):
    project = make_project(options={"max_message_bytes": "1kB"})

    with pytest.raises(MessageTooLarge, match="max_message_bytes is 1,000"):
        project.noop.delay("x" * 1000)

    assert project.status().depth == 0


@pytest.mark.parametrize(("count_scheduled", "room"), [(True, 0), (False, 3)])
def test_scheduled_messages_count_unless_left_out(make_project, count_scheduled, room):
    project = make_project({"*": {"hard": 3, "count_scheduled": count_scheduled}})
    for _ in range(3):
        project.noop.apply_async(countdown=3600)

    assert project.status().bytes > 0
    assert project.fill() == room
    assert (project.status().depth, project.status().scheduled) == (3, 3)


def test_without_enforcement_refusals_are_only_counted(make_project):
    project = make_project({"*": {"hard": 2, "enforce": False}})

    for _ in range(5):
        project.noop.delay()

    assert project.status().depth == 5
    assert project.status().counters["would_refuse"] == 3


def test_leased_messages_count_toward_the_depth(make_project, connect):
    project = make_project({"*": {"hard": 2}})
    project.fill()
    message = Queue("celery")(connect().channel()).get()

    assert project.fill() == 0
    message.ack()
    assert project.fill() == 1


@pytest.mark.parametrize(
    ("watermarks", "room"), [(None, 2), ({"*": {"hard": 7}}, 2), ({"short": {"hard": 4}}, 4)]
)
def test_max_length_holds_where_watermarks_does_not_name_the_queue(make_project, watermarks, room):
    project = make_project(watermarks, task_queues=[{"name": "short", "max_length": 2}])

    assert project.fill("short") == room


def test_max_length_bytes_holds(make_project):
    project = make_project(task_queues=[{"name": "small", "max_length_bytes": 2000}])

    assert 0 < project.fill("small") < 20
    assert project.status("small").bytes <= 2000


def test_limits_live_in_redis_and_the_last_start_wins_per_pattern(make_project, caplog):
    make_project({"a": {"hard": 1}, "b": {"hard": 2}, "c": {"hard": 3}}).fill("a")
    make_project({"a": {"hard": 5}, "c": None}).noop.delay()
    unconfigured = make_project()

    assert (unconfigured.fill("a"), unconfigured.fill("b")) == (4, 2)
    assert unconfigured.status("c").hard is None
    assert "Limits for 'a' changed from (hard=1) to (hard=5)" in caplog.text


def test_limits_come_back_when_redis_has_lost_them(make_project, client):
    project = make_project({"*": {"hard": 2}})
    project.fill()

    client.flushall()

    assert project.fill() == 2


AWKWARD_NAMES = [
    "a b",
    "a%20b",
    "a{b}",
    "a}",
    "{a}",
    "a:b",
    "a:ready",
    "a",
    "a*",
    "a?",
    "[a]",
    "é",
    "队列",
]


def test_awkward_queue_names_work_and_never_collide(make_project, ledger):
    project = make_project(task_queues=[{"name": name} for name in AWKWARD_NAMES])
    for count, name in enumerate(AWKWARD_NAMES, 1):
        for _ in range(count):
            project.note.apply_async([name], queue=name)
    assert [project.status(name).depth for name in AWKWARD_NAMES] == list(range(1, 14))

    project.worker()

    wait_for(lambda: ledger.count("done") == 91)
    assert set(ledger.names("done")) == set(AWKWARD_NAMES)


@pytest.fixture
def episodes():
    heard = []

    def on_signal(signal, queue, depth, **_):
        heard.append((signal.name, queue, depth))

    for signal in (signals.episode_opened, signals.episode_closed):
        signal.connect(on_signal)
    yield heard
    for signal in (signals.episode_opened, signals.episode_closed):
        signal.disconnect(on_signal)


def take(queue, count):
    for _ in range(count):
        queue.get().ack()


def test_a_queue_that_hovers_has_one_episode(make_project, connect, episodes, caplog):
    project = make_project({"*": {"soft": 10, "hard": 20}})
    queue = Queue("celery")(connect().channel())
    for _ in range(10):
        project.noop.delay()
    for _ in range(50):
        take(queue, 2)
        project.noop.delay(), project.noop.delay()
    assert project.status().state == "soft"

    take(queue, 10)

    assert episodes == [("episode_opened", "celery", 10), ("episode_closed", "celery", 5)]
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2
    assert project.status().state == "ok"


def test_a_tiny_mark_does_not_flood_the_log(make_project, connect, episodes):
    project = make_project({"*": {"soft": 1}})
    queue = Queue("celery")(connect().channel())

    for _ in range(50):
        project.noop.delay()
        take(queue, 1)

    assert len(episodes) == 5


def test_an_episode_opens_before_a_refusal_for_bytes(make_project, episodes):
    accepted = make_project({"*": {"soft": 1000, "hard_bytes": 2000}}).fill()

    assert episodes == [("episode_opened", "celery", accepted)]
