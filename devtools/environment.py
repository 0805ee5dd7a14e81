"""Keep a developer's own Celery and Redis settings away from tests and the demo."""

import os

# Celery lets CELERY_BROKER_URL and its relatives beat an app's explicit configuration, so an
# inherited one would point a test's flood, or its purge, at somebody's real broker.
_PREFIXES = ("CELERY_", "REDIS_", "REDISCLI_", "DJANGO_SETTINGS_MODULE")


def forget_inherited_settings() -> None:
    """Remove them from this process's environment, and so from that of its future children."""
    for name in list(os.environ):
        if name.startswith(_PREFIXES):
            del os.environ[name]
    # The tests start hundreds of processes, and each would compile the whole package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
