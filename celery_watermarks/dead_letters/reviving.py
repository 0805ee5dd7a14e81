"""Makes the message that a replay sends: the original, with a clean slate and its history."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any

from celery_watermarks.records import Letter, Outgoing
from celery_watermarks.transport import codec, flow_headers, protocol_1, sending

# A header, since a retry copies those.
HISTORY = "watermarks_deaths"

_MOST_DEATHS_KEPT = 20
_LONGEST_DETAIL = 200


def earlier_deaths(headers: Mapping[str, Any]) -> list[dict[str, Any]]:
    deaths = headers.get(HISTORY)
    return [one for one in deaths if isinstance(one, dict)] if isinstance(deaths, list) else []


def revive(letter: Letter, publish_id: str, target: str) -> Outgoing:
    try:
        opened = codec.decode(letter.envelope, letter.task_id, inert=True)
    except ValueError:
        # It goes as it is, for a worker of another release that may be able to read it.
        return Outgoing(target, publish_id, letter.task_id, letter.envelope)
    death = {
        "queue": letter.queue,
        "reason": letter.reason,
        "exception": letter.exception,
        "detail": letter.detail[:_LONGEST_DETAIL],
        "worker": letter.worker,
        "buried_at": letter.buried_at,
    }
    opened.headers[HISTORY] = [*earlier_deaths(opened.headers), death][-_MOST_DEATHS_KEPT:]
    opened.properties.pop("expiration", None)
    opened.properties.pop(sending.FIRST_POSTPONED_AT, None)
    flow_headers.drop_unique_key(opened.headers)
    fields = opened.headers
    if "task" not in fields:
        fields = protocol_1.fields_in(opened.body, opened.content_type)
    if fields:
        fields["retries"] = 0
        if 0 < sending.expires_ms_of(fields) <= time.time() * 1000:
            fields["expires"] = None
        if fields is not opened.headers:
            opened = opened._replace(body=json.dumps(fields).encode())
    if target != letter.queue:
        # A retry follows the route that its message names.
        opened = opened._replace(exchange="", routing_key=target)
    sealed = codec.encode(opened, letter.task_id)
    return Outgoing(
        *(target, publish_id, letter.task_id, sealed),
        lane=flow_headers.finer_lane(sending.lane_of(opened.properties), opened.headers),
        due_ms=sending.due_ms_of(fields),
        expires_ms=sending.expires_ms_of(fields),
        task=str(fields["task"]).encode(errors="replace").decode() if fields else "",
        flow=flow_headers.flow_in(opened.headers) if fields else None,
    )
