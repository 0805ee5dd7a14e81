import hmac
import json
import re

from django.conf import settings
from django.db import transaction
from django.http import HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from celery_watermarks.errors import StoreUnavailable
from example_project.payments.tasks import SERVICE, mailbox

OUTAGE_RETRY_SECONDS = 10
WORD = re.compile(r"[\w.:-]{1,100}")


@transaction.non_atomic_requests
@csrf_exempt
@require_POST
def webhook(request):
    """202 says that the event is stored. A full mailbox raises: the middleware answers 503."""
    signature = hmac.new(settings.PAYMENTS_SECRET.encode(), request.body, "sha256").hexdigest()
    if not constant_time_compare(signature, request.headers.get("X-Signature", "")):
        return _answer(403, "X-Signature must be the body's HMAC-SHA256, in hex.")
    try:
        event = json.loads(request.body, parse_constant=str)
        id, kind = event["id"], event["type"]
    except (KeyError, TypeError, ValueError):
        id = kind = None
    if not all(isinstance(text, str) and WORD.fullmatch(text) for text in (id, kind)):
        return _answer(400, "Send a JSON object with an id and a type, each one word.")
    try:
        mailbox.send(event, idempotency_key=id, service=SERVICE, method=kind)
    except StoreUnavailable:
        return _answer(503, "Try again later.", {"Retry-After": OUTAGE_RETRY_SECONDS})
    return _answer(202, "Accepted.")


def _answer(status, text, headers=None):
    return HttpResponse(f"{text}\n", "text/plain", status, headers=headers)
