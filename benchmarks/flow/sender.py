"""Each line of its input is a JSON list of orders. It carries them out, and prints a line."""

import itertools
import json
import sys
import time

from benchmarks.flow.app import DIRECTORY, IS_OURS, app
from benchmarks.flow.fleet import Order
from benchmarks.flow.records import Send, append
from celery_watermarks import QueueSaturated

_numbers = itertools.count()


def send(order):
    time.sleep(max(order.at - time.monotonic(), 0))
    options = {"tenant": order.tenant} if order.tenant and IS_OURS else {}
    record = Send(next(_numbers), time.monotonic(), order.tenant, is_accepted=True)
    try:
        app.tasks[order.task].apply_async((record.number, order.argument), **options)
    except QueueSaturated:
        record = record._replace(is_accepted=False)
    append(DIRECTORY, record)


if __name__ == "__main__":
    with app.producer_or_acquire() as producer:
        producer.connection.ensure_connection()
    for line in sys.stdin:
        for values in json.loads(line):
            send(Order(*values))
        print(flush=True)
