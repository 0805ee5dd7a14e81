"""Looks into queues, for tests that are about what was enqueued or buried."""

from queue import Empty

from celery_watermarks import apps


def take_tasks(project, queue="celery"):
    """Acknowledge the queue's messages, and return them in order."""
    taken = []
    with project.app.connection_for_read() as connection, connection.SimpleQueue(queue) as simple:
        try:
            while True:
                taken.append(simple.get_nowait())
                taken[-1].ack()
        except Empty:
            return taken


def take_payloads(project, queue="celery"):
    return [message.payload[0][0] for message in take_tasks(project, queue)]


def letters_of(project, queue="mailbox:orders"):
    return list(apps.link_of(project.app).store.letters.of_queue(queue))
