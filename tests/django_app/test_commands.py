from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from django_celery_watermarks.models import OutboxMessage
from tests.django_app.helpers import on_sqlite, pending, take_names


@on_sqlite
def test_relay_once_drains_every_database_and_fails_if_the_broker_is_down(site, server, capsys):
    site.ours.delay_on_commit("a")
    site.on_server.delay_on_commit("b")
    call_command("watermarks_relay", "--once")
    assert take_names(site) == ["a", "b"]
    assert "server: 1 delivered, 0 still pending." in capsys.readouterr().out

    server.kill()
    site.ours.delay_on_commit()
    with pytest.raises(CommandError, match=r"1 still pending.*unavailable"):
        call_command("watermarks_relay", "--once")
    with pytest.raises(CommandError, match="'typo' has no outbox"):
        call_command("watermarks_relay", "--once", "--database=typo")


@pytest.mark.parametrize("redis_lost_its_data", [True, False])
def test_resend_sends_what_was_delivered_since(site, drain, client, capsys, redis_lost_its_data):
    old = site.ours.delay_on_commit("old")
    site.ours.delay_on_commit("recent")
    for name in ("keyed", "its duplicate"):
        site.ours.apply_async_on_commit([name], idempotency_key="k")
    site.ours.apply_async_on_commit(["elsewhere"], queue="other")
    drain(site)
    take_names(site)
    two_hours_ago = timezone.now() - timedelta(hours=2)
    OutboxMessage.objects.filter(task_id=old).update(delivered_at=two_hours_ago)
    if redis_lost_its_data:
        client.flushall()

    call_command("watermarks_resend", "--since=1h", "--dry-run")
    assert "would send 4 again" in capsys.readouterr().out
    assert pending() == 0
    since = (two_hours_ago + timedelta(seconds=1)).isoformat()
    for _ in range(2):
        call_command("watermarks_resend", f"--since={since}", "--queue=celery")
        drain(site)
        assert take_names(site) == ["recent", "keyed"]


@pytest.mark.parametrize("since", ["yesterday", "2026-13-45", "9" * 30 + "d", "2999-01-01"])
def test_resend_refuses_a_bad_time(since):
    with pytest.raises(CommandError, match="--since is"):
        call_command("watermarks_resend", f"--since={since}")


def test_the_migrations_match_the_models_and_can_be_undone(alias):
    call_command("makemigrations", "django_celery_watermarks", "--check", "--dry-run")
    call_command("migrate", "django_celery_watermarks", "zero", database=alias)
    call_command("migrate", "django_celery_watermarks", database=alias)
    assert pending() == 0
