"""What each master says of itself. It asks INFO, since managed services forbid CONFIG."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from celery_watermarks.store.chunking import chunks
from celery_watermarks.store.redis.server import command
from celery_watermarks.store.session import Session

_ASKED_AT_ONCE = 200


@dataclass(frozen=True)
class Master:
    address: str
    info: Mapping[str, str]
    queues: Sequence[str]
    """Those of the queues asked about that it holds."""


def fields_of(reply: bytes) -> dict[str, str]:
    lines = (line.partition(":") for line in reply.decode(errors="replace").splitlines())
    return {name: value for name, colon, value in lines if colon}


def masters(session: Session, queues: Sequence[str]) -> list[Master]:
    replies = session.server.run_on_each(command("INFO"))
    infos = {address: fields_of(reply) for address, reply in replies.items()}
    if len(infos) == 1:
        return [Master(address, info, queues) for address, info in infos.items()]
    held: dict[str | None, list[str]] = {}
    for some in chunks(queues, _ASKED_AT_ONCE):
        ask = command("INFO", "server")
        calls = [ask._replace(near=session.keys.part(queue, "meta")) for queue in some]
        for queue, reply in zip(some, session.server.run_all(calls), strict=True):
            held.setdefault(fields_of(reply).get("run_id"), []).append(queue)
    return [Master(at, info, held.get(info.get("run_id"), [])) for at, info in infos.items()]
