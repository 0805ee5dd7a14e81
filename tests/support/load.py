"""Sends tasks without pause while a test breaks things, and then counts them."""

import itertools
import threading
import time

from kombu.exceptions import OperationalError

from celery_watermarks.errors import QueueSaturated, SendUnconfirmed
from tests.support.waiting import wait_for

# A gevent worker is slower than the sender, whose lead would otherwise grow with every wait.
_LONGEST_LEAD = 200


class Load:
    """Each task is `note(number)`. A send that raised may run; any other must."""

    def __init__(self, project, queues=("celery",), pause=0.005):
        self.accepted = []
        self.errors = []
        self._project = project
        self._queues = queues
        self._pause = pause
        self._far_ahead = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._send, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._stopping.set()
        self._thread.join()

    def _send(self):
        for number, queue in enumerate(itertools.cycle(self._queues)):
            while self._far_ahead and not self._stopping.is_set():
                time.sleep(0.005)
            if self._stopping.is_set():
                return
            try:
                self._project.note.apply_async((number,), queue=queue, ignore_result=True)
                self.accepted.append(number)
            except (OperationalError, QueueSaturated, SendUnconfirmed) as error:
                self.errors.append(error)
            time.sleep(self._pause)

    def wait_for_progress(self, sends=30):
        """Until so many new sends have been accepted, and have run."""
        start = len(self.accepted)
        wait_for(lambda: len(self.accepted) >= start + sends, describe=lambda: self.errors[-3:])
        self._wait_until_run(set(self.accepted[start : start + sends]))

    def assert_none_is_missing(self):
        self._wait_until_run(set(self.accepted))
        for queue in self._queues:
            self._project.wait_until_drained(queue)

    def _wait_until_run(self, numbers):
        def missing():
            done = set(self._project.ledger.names("done"))
            self._far_ahead = len(self.accepted) - len(done) > _LONGEST_LEAD
            return sorted(numbers - done)

        wait_for(lambda: not missing(), describe=lambda: f"{missing()} did not run")
        self._far_ahead = False
