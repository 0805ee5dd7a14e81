"""Takes away both of the ways in which Celery's prefork pool notices a dead child."""

import os

from celery.concurrency.asynpool import AsynPool

from tests.support.app import VARIABLE


def register(app, ledger):
    if VARIABLE in os.environ:
        AsynPool.timers = {}
        AsynPool._track_child_process = lambda *args: None
