"""What runs inside `celery worker` and `celery beat`."""
