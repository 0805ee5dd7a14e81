"""Chooses the HTTP answer to a send's error, for the ASGI middleware and for Django's."""

from __future__ import annotations

import math
from typing import NamedTuple

from kombu.exceptions import OperationalError

from celery_watermarks.errors import QueueSaturated, StoreUnavailable

CONTENT_TYPE = "text/plain; charset=utf-8"
# About as long as a failover takes.
_RETRY_AFTER_OUTAGE = 5


class Answer(NamedTuple):
    """Its text names no queue and no host, since anyone may read it."""

    status: int
    retry_after: int
    text: str


def answer_to(error: BaseException) -> Answer | None:
    """None for an error that trying again will not mend, such as a send that could never fit."""
    # A task group raises its tasks' errors as one.
    if isinstance(several := getattr(error, "exceptions", None), tuple) and several:
        answers = [answer for one in several if (answer := answer_to(one))]
        return max(answers) if len(answers) == len(several) else None
    if isinstance(error, OperationalError | StoreUnavailable):
        return Answer(503, _RETRY_AFTER_OUTAGE, "The service is unavailable. Try again later.\n")
    if not isinstance(error, QueueSaturated) or not error.can_fit:
        return None
    seconds = max(math.ceil(error.retry_after), 1)
    if error.reason == "tenant":
        return Answer(429, seconds, "You have too much work waiting. Try again later.\n")
    return Answer(503, seconds, "The service is busy. Try again later.\n")
