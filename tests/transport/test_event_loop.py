from kombu import Queue
from kombu.asynchronous import Hub

from celery_watermarks import apps
from tests.support.waiting import wait_for


def test_a_turn_of_the_loop_delivers_once_however_it_was_woken(make_project, client):
    """Between turns a worker looks whether it should stop."""
    project, hub, turns = make_project(), Hub(), []
    for _ in range(20):
        project.noop.delay()
    wake_ups = apps.link_of(project.app).store.keys.part("celery", "meta")

    def receive(body, message):
        turns[-1] += 1
        message.ack()
        client.publish(wake_ups, "")

    def turn():
        turns.append(0)
        hub.run_once()
        return sum(turns) == 20

    with (
        project.app.connection() as connection,
        connection.Consumer([Queue("celery")], callbacks=[receive], prefetch_count=4),
    ):
        connection.register_with_event_loop(hub)
        wait_for(turn)
    hub.close()

    assert max(turns) == 1
