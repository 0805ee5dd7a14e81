"""Django's and Celery's settings for every process of the shop."""

import os

from devtools.servers import HOST

LEASE_SECONDS = 2
QUEUES = ("celery", "second")
# The old worker does not serve it, since that release loses such tasks.
EARLY_QUEUE = "early"
TENANTS, THROTTLED_KEYS, SLOTS_PER_KEY, ORDERING_KEYS = 20, 1_000, 2, 200

INSTALLED_APPS = ["django_celery_watermarks"]
TIME_ZONE = "UTC"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("CHAOS_DATABASE"),
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode = WAL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 60,
        },
    }
}
WATERMARKS = {
    "CELERY_APP": "devtools.chaos.shop:app",
    "RELAY_IN_WORKERS": False,
    "POLL_SECONDS": 0.2,
}

LEDGER_PORT = int(os.environ.get("CHAOS_LEDGER_PORT", 0))

CELERY_BROKER_URL = os.environ.get("CHAOS_BROKER_URL", "")
ON_WATERMARKS = CELERY_BROKER_URL.startswith("watermarks")
# Without it the same tasks are sent, with no tenant, throttle or ordering key.
HAS_FLOW_CONTROL = ON_WATERMARKS and os.environ.get("CHAOS_FLOW_CONTROL") == "True"
CELERY_RESULT_BACKEND = f"redis://{HOST}:{LEDGER_PORT}/1"
CELERY_TASK_QUEUES = {
    name: {"routing_key": name, "exchange": name} for name in (*QUEUES, EARLY_QUEUE)
}
CELERY_TASK_ACKS_LATE = True
CELERY_TASK_REJECT_ON_WORKER_LOST = True
CELERY_WORKER_SOFT_SHUTDOWN_TIMEOUT = float(os.environ.get("CHAOS_SOFT_SHUTDOWN", 0))
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 2, "socket_connect_timeout": 2}
if ON_WATERMARKS:
    CELERY_BROKER_TRANSPORT_OPTIONS |= {
        "lease_seconds": LEASE_SECONDS,
        "watermarks": {"*": {"soft": 500, "hard": 1000}},
    }
else:
    # The stock transport at its safest, and about as quick to recover.
    CELERY_BROKER_TRANSPORT_OPTIONS |= {
        "visibility_timeout": 5 * LEASE_SECONDS,
        "unacked_restore_interval": 1,
        "unacked_restore_throttle": 1,
        "unacked_mutex_expire": LEASE_SECONDS,
    }
