"""Connects the app to Celery."""

from __future__ import annotations

from celery import _state, signals
from django.apps import AppConfig
from django.core import checks as django_checks

from celery_watermarks import archives, install
from celery_watermarks.compat import patches
from celery_watermarks.outbox import scopes, use_storage


class WatermarksConfig(AppConfig):
    name = "django_celery_watermarks"
    verbose_name = "Celery queues"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_celery_watermarks import checks, schemas
        from django_celery_watermarks.letters.archive import archive_of
        from django_celery_watermarks.relay.embedding import add_to_worker
        from django_celery_watermarks.storage import DjangoStorage
        from django_celery_watermarks.tasks import aliases

        patches.apply_for_outbox()
        use_storage(DjangoStorage())
        scopes.use_schemas(schemas.of_send)
        archives.use(archive_of)
        if aliases.ours():
            from django_celery_watermarks.tasks import installation

            installation.install()
        for app in list(_state._get_active_apps()):
            install(app)
        # For an app that is made later. `@shared_task` finds its apps in the same way.
        _state.connect_on_app_finalize(install)
        signals.worker_init.connect(add_to_worker)
        django_checks.register(checks.check_project, "celery_watermarks")
