"""Dead letters, wherever they are: in Redis, or in the app's archive."""

from celery_watermarks.archives import Selection
from celery_watermarks.dead_letters.causes import Cause, by_cause
from celery_watermarks.dead_letters.finding import count_by_queue, select, task_of, tenant_of
from celery_watermarks.dead_letters.pacing import rate_in, replay_gradually
from celery_watermarks.dead_letters.removing import GONE, IN_DOUBT, Outcome, archive_all, discard
from celery_watermarks.dead_letters.replaying import check_target, replay
from celery_watermarks.dead_letters.showing import CHORD_WARNING, LetterView, view
from celery_watermarks.dead_letters.targets import warnings_about

__all__ = [
    "CHORD_WARNING",
    "GONE",
    "IN_DOUBT",
    "Cause",
    "LetterView",
    "Outcome",
    "Selection",
    "archive_all",
    "by_cause",
    "check_target",
    "count_by_queue",
    "discard",
    "rate_in",
    "replay",
    "replay_gradually",
    "select",
    "task_of",
    "tenant_of",
    "view",
    "warnings_about",
]
