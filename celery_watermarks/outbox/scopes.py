"""Keeps one tenant's idempotency keys, and one database schema's, apart from another's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from celery_watermarks.transport import flow_headers
from celery_watermarks.transport.sending import idempotency_digest

SchemaFinder = Callable[[Mapping[str, Any]], str]

_find_schema: SchemaFinder | None = None


def use_schemas(find: SchemaFinder) -> None:
    """`find` is given a send's headers, and names its schema. The public one is empty."""
    global _find_schema
    _find_schema = find


def schema_of(headers: Mapping[str, Any]) -> str:
    return _find_schema(headers) if _find_schema else ""


def scope_key(options: dict[str, Any]) -> None:
    """A key with neither stays as it is, so it matches what an earlier release has stored."""
    headers = options.get("headers") or {}
    if any(scope := (schema_of(headers), flow_headers.tenant_in(headers))):
        options["idempotency_key"] = idempotency_digest(scope, options["idempotency_key"])
