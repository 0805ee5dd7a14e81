"""Settings for a developer's machine. Give a real site its own SECRET_KEY and ALLOWED_HOSTS."""

import os
import sys
from pathlib import Path

SECRET_KEY = os.environ.get("SHOP_SECRET_KEY", "only-for-the-example")
PAYMENTS_SECRET = os.environ.get("SHOP_PAYMENTS_SECRET", "only-for-the-example")
DEBUG = "runserver" in sys.argv  # which then serves the admin's static files
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "example_project.urls"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
STATIC_URL = "static/"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_celery_watermarks",
    "example_project.shop",
    "example_project.payments",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_celery_watermarks.middleware.QueueSaturatedMiddleware",
]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("SHOP_DATABASE", Path(__file__).with_name("shop.sqlite3")),
        "ATOMIC_REQUESTS": True,
        # The site, the workers and the relay all write, so each must wait for its turn.
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode = WAL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
        },
    }
}

CELERY_BROKER_URL = os.environ.get("SHOP_BROKER_URL", "watermarks://localhost:6379/0")
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "send_timeout": 5,  # a visitor waits this long, at most, for a Redis that is down
    "watermarks": {
        "*": {"soft": 1_000, "hard": 10_000, "hard_bytes": "200MB"},
        "orders": {"soft": 100, "hard": 200},
        # The books must take every entry, so this queue warns and never refuses.
        "ledger": {"soft": 1_000},
        "mailbox:payments": {"soft": 500, "hard": 1_000},
    },
}
CELERY_TASK_QUEUES = {name: {} for name in ("celery", "exports", "ledger", "orders", "receipts")}
CELERY_RESULT_BACKEND = CELERY_BROKER_URL
CELERY_TASK_IGNORE_RESULT = True
