"""Follows docs/migration.md, with its own settings and commands, while tasks keep coming."""

import itertools
import json
import re
import shlex
import textwrap
import threading

from devtools import REPOSITORY
from devtools.servers import HOST
from tests.support.waiting import wait_for


class Traffic(threading.Thread):
    """Sends numbered tasks through each of `producers` in turn."""

    def __init__(self, *producers):
        super().__init__(daemon=True)
        self.producers, self.results = producers, []
        self.ended = threading.Event()

    def run(self):
        for number in itertools.count():
            if self.ended.wait(0.02):
                return
            producers = self.producers
            task = producers[number % len(producers)].note
            self.results.append(task.apply_async([number], ignore_result=True))

    def deploy(self, *producers):
        self.producers, sent = producers, len(self.results)
        wait_for(lambda: len(self.results) > sent + 10)


def test_the_switch_and_the_way_back(make_project, old, ledger, server, client):
    page = (REPOSITORY / "docs/migration.md").read_text()
    page = page.replace("localhost:6379", f"{HOST}:{server.port}")
    commands = [shlex.split(line) for line in re.findall(r"^    celery -A shop (.+)", page, re.M)]
    look, follow, finish, status, follow_back, finish_back = commands

    def release(source):
        names = {}
        exec(source, names)
        conf = names["app"].conf
        return make_project(broker_url=conf.broker_url, options=conf.broker_transport_options)

    def run(command):
        result = new.watermarks(*command[1:])
        assert result.exit_code == 0, result.output
        return result.stdout

    def start(command):
        process = new.start_celery(*command)
        process.wait_for_log("Following")
        return process

    old.note.apply_async(["held by a worker that is killed"], countdown=3600)
    killed = old.worker()
    wait_for(lambda: client.hlen("unacked"))
    killed.kill()
    old.note.apply_async(["held by a worker that stops"], countdown=3600)
    old_worker = old.worker()
    traffic = Traffic(old)
    traffic.start()
    try:
        settings = textwrap.dedent(re.search(r"```python\n(.+?)```", page, re.S)[1])
        settings = settings.replace("1_000", "1").replace("10_000", "2")
        new = release(settings)  # 1
        new_worker = new.worker()  # 2
        assert "WOULD MOVE" in run(look)  # 3
        follower = start(follow)
        traffic.deploy(old, new)  # 4
        traffic.deploy(new)
        assert old_worker.stop() == 0  # 5
        wait_for(lambda: new.status().scheduled == 1)
        assert follower.stop() == 0  # 6
        run(finish)
        assert new.status().scheduled == 2
        traffic.deploy(new)
        assert json.loads(run(status))["queues"][0]["counters"]["would_refuse"]  # 7

        old.worker()
        follower = start(follow_back)
        traffic.deploy(old, new)
        traffic.deploy(old)
        assert (new_worker.stop(), follower.stop()) == (0, 0)
        run(finish_back)
        assert new.status().depth == 0
    finally:
        traffic.ended.set()
        traffic.join()

    wait_for(lambda: ledger.count("done") >= len(traffic.results))
    assert sorted(ledger.names("done")) == list(range(len(traffic.results)))
    wait_for(lambda: client.hlen("unacked") == 2)

    enforcing = release(settings.replace(', "enforce": False', ""))  # The rest of 7.
    assert enforcing.fill() == 2
