"""Under django-tenants, keeps the app's rows in the public schema, where the relay looks.

That package gives each connection a current schema. Its router answers by it, and a table of the
same name in a tenant's schema hides the public one. Without the package nothing here has an effect.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections


def public_name() -> str:
    return str(getattr(settings, "PUBLIC_SCHEMA_NAME", "public"))


def is_in_a_tenant(connection: Any) -> bool:
    return hasattr(connection, "set_schema_to_public") and connection.schema_name != public_name()


def tenants_connections() -> list[Any]:
    """This thread's connections that are in a tenant's schema now."""
    return [one for one in connections.all(initialized_only=True) if is_in_a_tenant(one)]


def of_send(headers: Mapping[str, Any]) -> str:
    """The schema that a task is sent for, or empty for the public one.

    tenant-schemas-celery names it in a header. Without that it is the connection's.
    """
    if name := headers.get("_schema_name"):
        return "" if name == public_name() else str(name)
    return next((str(connection.schema_name) for connection in tenants_connections()), "")


@contextmanager
def public() -> Iterator[None]:
    """Queries in this block reach the public schema, still in the caller's transaction."""
    with ExitStack() as back:
        for connection in tenants_connections():
            back.callback(
                connection.set_tenant, connection.tenant, connection.include_public_schema
            )
            connection.set_schema_to_public()
        yield


def is_app_shared() -> bool:
    """False if django-tenants would not make the app's tables in the public schema."""
    if not apps.is_installed("django_tenants"):
        return True
    if getattr(settings, "HAS_MULTI_TYPE_TENANTS", False):
        shared = getattr(settings, "TENANT_TYPES", {})[public_name()]["APPS"]
    else:
        shared = getattr(settings, "SHARED_APPS", ())
    return any(name.partition(".")[0] == "django_celery_watermarks" for name in shared)
