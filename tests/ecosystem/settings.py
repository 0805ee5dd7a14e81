import os

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ["TEST_SQLITE_FILE"],
        "OPTIONS": {
            "init_command": "PRAGMA synchronous = OFF",
            "timeout": 30,
            "transaction_mode": "IMMEDIATE",
        },
    }
}
INSTALLED_APPS = ["django_celery_beat", "django_celery_results", "django_celery_watermarks"]
SECRET_KEY = "for tests"
WATERMARKS = {"CELERY_APP": "tests.support.app:app", "POLL_SECONDS": 0.1}
