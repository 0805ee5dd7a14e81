"""What a user's own Django tests can do with no Redis."""

import pytest
from celery import Celery, group
from django.db import transaction
from django.test import TestCase, override_settings

from celery_watermarks.testing import FakeBroker
from tests.django_app.helpers import effects, rolled_back
from tests.django_app.site import tasks


class _NoLedger:
    def write(self, *entry):
        return 1


@pytest.mark.usefixtures("app_of_its_own")
class OnSqlite(TestCase):
    databases = "__all__"
    alias = "default"

    @pytest.fixture
    def app_of_its_own(self):
        self.app = Celery(broker="memory://", set_as_current=False)
        tasks.register(self.app, _NoLedger())
        with override_settings(USUAL_DATABASE=self.alias), FakeBroker(self.app) as self.broker:
            yield

    def test_the_outbox_is_seen_drained_and_run(self):
        pay = self.app.tasks["pay"]
        with transaction.atomic(self.alias):
            task_id = pay.delay_on_commit("order", then="receipt")
        with rolled_back(self.alias):
            pay.delay_on_commit("abandoned")

        assert [(row.id, row.args) for row in self.broker.outbox()] == [(task_id, ["order"])]
        assert self.broker.sent == []

        self.broker.fill(to="ceiling")
        assert self.broker.drain_outbox() == 1
        assert [sent.task for sent in self.broker.run()] == ["pay"]
        assert effects() == ["order"]
        assert [row.args for row in self.broker.outbox()] == [["receipt"]]

    def test_what_spills_waits_for_room(self):
        spills = self.app.tasks["spills"]
        self.broker.fill()
        spills.delay("alone")
        group(spills.si("first"), spills.si("second")).delay()

        assert (len(self.broker.outbox()), self.broker.drain_outbox()) == (3, 0)
        self.broker.make_room()
        assert self.broker.drain_outbox() == 3
        assert [sent.args for sent in self.broker.sent] == [["alone"], ["first"], ["second"]]


class OnServer(OnSqlite):
    alias = "server"


class Eagerly(TestCase):
    def test_only_a_committed_task_runs(self):
        app = Celery(broker="memory://", set_as_current=False)
        app.conf.task_always_eager = True
        tasks.register(app, _NoLedger())

        with self.captureOnCommitCallbacks(execute=True):
            app.tasks["pay"].delay_on_commit("committed")
            with rolled_back("default"):
                app.tasks["pay"].delay_on_commit("abandoned")
            assert effects() == []

        assert effects() == ["committed"]
