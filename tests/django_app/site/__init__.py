"""A Django project that is also its own app. The tests and their workers both run it."""
