"""The site's settings, with what the admin needs."""

from tests.django_app.site.settings import *  # noqa: F403
from tests.django_app.site.settings import INSTALLED_APPS, MIDDLEWARE

_CONTRIB = ("admin", "auth", "contenttypes", "messages", "sessions", "staticfiles")
_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]

INSTALLED_APPS = [*(f"django.contrib.{name}" for name in _CONTRIB), *INSTALLED_APPS]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    *MIDDLEWARE,
]
STATIC_URL = "/static/"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _PROCESSORS},
    }
]
