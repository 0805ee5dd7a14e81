"""Run Celery's and Kombu's own integration tests on `watermarks://`."""
