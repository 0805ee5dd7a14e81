"""The middleware for FastAPI, Starlette and any other ASGI app that lets errors through."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from celery_watermarks.asgi.answers import CONTENT_TYPE, answer_to

logger = logging.getLogger("celery_watermarks")

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class QueueSaturatedMiddleware:
    """Answers 503 to a refusal or an outage of the broker, and 429 if the tenant is the cause."""

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        has_answered = False

        async def pass_on(message: Message) -> None:
            nonlocal has_answered
            has_answered |= message["type"] == "http.response.start"
            await send(message)

        try:
            await self.app(scope, receive, pass_on)
        except Exception as error:
            if has_answered or not (answer := answer_to(error)):
                raise
            request = scope["method"], scope["path"]
            logger.warning("Answering %d to %s %r: %s", answer.status, *request, error)
            body = answer.text.encode()
            headers = [
                (b"content-type", CONTENT_TYPE.encode()),
                (b"content-length", b"%d" % len(body)),
                (b"retry-after", b"%d" % answer.retry_after),
            ]
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            await send({"type": "http.response.body", "body": body})
