"""Two databases: `default` is an SQLite file, and `server` is PostgreSQL or MySQL."""

import json
import os
from importlib.util import find_spec

VARIABLE = "TEST_SITE"
_given = json.loads(os.environ[VARIABLE])

DATABASES = _given["databases"]
USUAL_DATABASE = _given.get("usual", "default")
WATERMARKS = _given.get("watermarks", {})

DATABASE_ROUTERS = [f"{__name__}.Router"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django_celery_watermarks", "tests.django_app.site"]
MIDDLEWARE = ["django_celery_watermarks.middleware.QueueSaturatedMiddleware"]
ROOT_URLCONF = "tests.django_app.site.urls"
SECRET_KEY = "for tests"

if "mysql" in DATABASES["server"]["ENGINE"] and not find_spec("MySQLdb"):
    import pymysql

    pymysql.install_as_MySQLdb()


class Router:
    def db_for_write(self, model, **hints):
        from django.conf import settings

        return settings.USUAL_DATABASE

    db_for_read = db_for_write
