"""The shop's settings, for a run in which everything keeps dying."""

import json
import os

from example_project.settings import *  # noqa: F403
from example_project.settings import CELERY_BROKER_TRANSPORT_OPTIONS

if "TEST_DATABASE_SETTINGS" in os.environ:
    DATABASES = {"default": json.loads(os.environ["TEST_DATABASE_SETTINGS"])}

CELERY_BROKER_TRANSPORT_OPTIONS = {**CELERY_BROKER_TRANSPORT_OPTIONS, "lease_seconds": 2}
CELERY_DB_REUSE_MAX = 1_000
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
# Small batches, so that a kill more often lands between publishing and marking.
WATERMARKS = {"BATCH_SIZE": 20}
