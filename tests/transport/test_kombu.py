"""Plain Kombu, with no Celery app."""

import subprocess
import sys
from contextlib import suppress

import pytest
from kombu import Consumer, Exchange, Producer, Queue, compression

from celery_watermarks import QueueSaturated
from celery_watermarks.errors import Unroutable
from tests.support.waiting import PATIENCE


def drain(queue):
    bodies = []
    while message := queue.get(accept=["json"]):
        bodies.append(message.payload)
        message.ack()
    return bodies


def receive(connection, queues, count, prefetch_count=10):
    bodies = []

    def on_message(body, message):
        bodies.append(body)
        message.ack()

    with Consumer(
        connection.channel(), queues, callbacks=[on_message], prefetch_count=prefetch_count
    ):
        while len(bodies) < count:
            connection.drain_events(timeout=PATIENCE)
    return bodies


def test_simple_queue_needs_only_the_import(broker_url):
    program = f"""
import celery_watermarks, kombu
with kombu.Connection({broker_url!r}) as connection, connection.SimpleQueue("q") as queue:
    queue.put("hello")
    message = queue.get(timeout=30)
    message.ack()
    print(message.payload, queue.qsize())
"""

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "hello 0\n"


@pytest.mark.parametrize("method", [None, *compression.encoders()])
@pytest.mark.parametrize("serializer", ["json", "pickle", "yaml", "msgpack", "raw"])
def test_serializers_and_compression(connect, serializer, method):
    body = bytes(range(256)) if serializer == "raw" else {"text": "é\n", "numbers": [1, 2.5]}
    channel = connect().channel()

    Producer(channel).publish(
        body, "q", serializer=serializer, compression=method, headers={"own": [1]}, app_id="me"
    )

    message = Queue("q")(channel).get(
        accept=[serializer if serializer != "raw" else "application/data"]
    )
    assert (message.payload, message.headers["own"], message.properties["app_id"]) == (
        body,
        [1],
        "me",
    )


@pytest.mark.parametrize(
    ("kind", "keys", "expected"),
    [
        ("direct", ["a.b", "a.c", "a.b"], [[1], [], [1]]),
        ("topic", ["a.*", "#.c", "#"], [[1], [], [1]]),
        ("fanout", ["", "x", "y"], [[1], [1], [1]]),
    ],
)
def test_exchanges_route_for_a_producer_that_declared_nothing(connect, kind, keys, expected):
    exchange = Exchange("x", kind)
    queues = [Queue(f"q{n}", exchange, key)(connect().channel()) for n, key in enumerate(keys)]
    for queue in queues:
        queue.declare()

    Producer(connect()).publish(1, exchange="x", routing_key="a.b")

    assert [drain(queue) for queue in queues] == expected


def test_a_message_for_two_queues_is_stored_in_both_or_neither(connect):
    channel = connect(watermarks={"small": {"hard": 1}}).channel()
    queues = [Queue(name, Exchange("x", "fanout"))(channel) for name in ("large", "small")]
    producer = Producer(channel, Exchange("x", "fanout"))

    producer.publish(1, declare=list(queues))
    with pytest.raises(QueueSaturated):
        producer.publish(2)

    assert [drain(queue) for queue in queues] == [[1], [1]]


def test_a_mandatory_message_with_nowhere_to_go_is_refused(connect):
    with pytest.raises(Unroutable, match="'nowhere'"):
        Producer(connect(), Exchange("x")).publish(1, "nowhere", mandatory=True)


def test_priority_0_is_first_and_each_priority_is_in_order(connect):
    channel = connect().channel()
    for number, priority in enumerate([5, 0, 9, 5, 0, 1, 200]):
        Producer(channel).publish(number, "q", priority=priority)

    assert drain(Queue("q")(channel)) == [1, 4, 5, 0, 3, 2, 6]


def publish_in_turn(connection, names, count):
    for name in names:
        for _ in range(count):
            Producer(connection).publish(name, name)


@pytest.mark.parametrize("prefetch_count", [1, 10])
def test_queues_are_served_fairly(connect, prefetch_count):
    publish_in_turn(connect(), "abc", 100)

    first = receive(connect(), [Queue(name) for name in "abc"], 60, prefetch_count)

    assert all(15 <= first.count(name) <= 25 for name in "abc")


def test_the_priority_strategy_serves_queues_in_order(patient, connect):
    publish_in_turn(connect(), "abc", 25)

    bodies = receive(connect(queue_order_strategy="priority"), [Queue(name) for name in "cab"], 75)

    assert "".join(bodies) == "c" * 25 + "a" * 25 + "b" * 25


def test_a_consumer_takes_no_more_than_its_prefetch_and_gives_it_back_in_order(patient, connect):
    connection, queue = connect(), Queue("q")
    for number in range(20):
        Producer(connection).publish(number, "q")
    held = []

    with connection.channel() as channel:
        Consumer(channel, [queue], on_message=held.append, prefetch_count=5).consume()
        with suppress(TimeoutError):
            while True:
                connection.drain_events(timeout=0.1)
        assert queue(channel).queue_declare(passive=True).message_count == 15

    assert len(held) == 5
    assert drain(queue(connection.channel())) == list(range(20))


def test_requeue_redelivers_in_place(connect):
    channel = connect().channel()
    queue = Queue("q")(channel)
    for number in range(2):
        Producer(channel).publish(number, "q")

    queue.get().requeue()

    again = queue.get()
    assert (again.payload, again.delivery_info["redelivered"]) == (0, True)


def test_a_busy_consumer_spends_well_under_a_round_trip_a_message(connect, client):
    publish_in_turn(connect(), "q", 1000)
    before = client.info("stats")["total_reads_processed"]

    receive(connect(), [Queue("q")], 1000, prefetch_count=32)

    assert client.info("stats")["total_reads_processed"] - before < 250
