"""FastAPI under a real uvicorn."""

import asyncio
import http.client
import socket
import threading

import pytest
import uvicorn
from fastapi import FastAPI

from celery_watermarks import QueueSaturated
from celery_watermarks.asgi import QueueSaturatedMiddleware
from celery_watermarks.asgi.answers import answer_to
from devtools.servers import HOST
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def project(make_project):
    return make_project({"*": {"hard": 3, "tenant_hard": 1, "hard_bytes": 3_000}})


@pytest.fixture
def post(project):
    api = FastAPI()
    api.add_middleware(QueueSaturatedMiddleware)

    @api.post("/send")
    async def send(tenant: str | None = None, size: int = 0, wait: bool = False):
        policy = "wait" if wait else "raise"
        await project.ours.aapply_async(["x" * size], tenant=tenant, on_saturated=policy)

    @api.post("/sync")
    def send_sync():
        project.ours.delay()

    def post(path):
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=PATIENCE)
        try:
            connection.request("POST", path)
            response = connection.getresponse()
            assert b"celery" not in response.read()
            return response.status, response.getheader("Retry-After")
        finally:
            connection.close()

    server = uvicorn.Server(uvicorn.Config(api, log_config=None, lifespan="on"))
    with socket.create_server((HOST, 0)) as listener:
        thread = threading.Thread(target=asyncio.run, args=(server.serve([listener]),))
        thread.start()
        yield post
        server.should_exit = True
        thread.join()


def test_the_answers(project, post, server):
    assert post("/send?size=5000") == (500, None)
    assert post("/send?tenant=a") == (200, None)
    assert post("/send?tenant=a") == (429, "60")
    project.fill()
    assert post("/send") == post("/sync") == (503, "60")

    answers = []
    threading.Thread(target=lambda: answers.append(post("/send?wait=1"))).start()
    assert post("/send") == (503, "60")
    project.app.control.purge()
    assert wait_for(lambda: answers) == [(200, None)]

    server.kill()
    assert post("/send") == (503, "5")


def test_a_task_group_s_errors_count_if_all_are_ours():
    def together(*errors):
        return type("Group", (Exception,), {"exceptions": errors})()

    full, share = QueueSaturated("q", 1, 1), QueueSaturated("q", 1, 1, "tenant")

    assert answer_to(together(share, together(share))).status == 429
    assert answer_to(together(share, full)).status == 503
    assert answer_to(together(full, ValueError())) is None
