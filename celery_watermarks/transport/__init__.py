"""The Kombu transport. It knows Celery's message protocol, but imports nothing of its workers."""
