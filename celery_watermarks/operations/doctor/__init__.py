"""Finds what would lose accepted work, or keep it from running. Changes nothing."""

from __future__ import annotations

from celery import Celery

from celery_watermarks import apps
from celery_watermarks.operations.doctor import agreement, fleet, holdups, neighbours, servers
from celery_watermarks.operations.doctor.findings import CHECKS, Finding
from celery_watermarks.operations.queues import describe

__all__ = ["CHECKS", "Finding", "examine"]


def examine(app: Celery) -> list[Finding]:
    queues = describe(app)
    stored = apps.link_of(app).store.catalog.read()
    findings = [
        *servers.check(app, queues, stored),
        *fleet.check_dead_letters(queues),
        *fleet.check_acks(app),
        *fleet.check_consumers(app, queues),
        *holdups.check_leases(app, queues),
        *holdups.check_tasks(queues, stored),
        *fleet.check_stock_keys(app, queues),
        *fleet.check_bindings(app, queues),
        *neighbours.check(app),
        *agreement.check(app, stored),
    ]
    return sorted(findings, key=lambda finding: list(CHECKS).index(finding.check))
