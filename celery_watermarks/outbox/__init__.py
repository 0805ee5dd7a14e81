"""What an outbox and an inbox need from Celery, whatever keeps their rows.

This is the whole interface between the core and the Django app.
"""

from celery_watermarks.outbox.capturing import captured, continues_accepted_work, eagerly_on_commit
from celery_watermarks.outbox.couriers import Courier, Room, Setback, courier_for
from celery_watermarks.outbox.inspection import check_broker_settings, refusing_queue_of
from celery_watermarks.outbox.lineage import Lineage, lineage_of, lineages_of_letters
from celery_watermarks.outbox.parcels import Parcel
from celery_watermarks.outbox.storage import Backlog, Run, Storage, use_storage

__all__ = [
    "Backlog",
    "Courier",
    "Lineage",
    "Parcel",
    "Room",
    "Run",
    "Setback",
    "Storage",
    "captured",
    "check_broker_settings",
    "continues_accepted_work",
    "courier_for",
    "eagerly_on_commit",
    "lineage_of",
    "lineages_of_letters",
    "refusing_queue_of",
    "use_storage",
]
