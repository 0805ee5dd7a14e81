"""Sends dead letters again.

A letter is pinned to its target, published under an id that follows from the letter, and only then
removed. So a crash loses nothing, and the target stores one message however often that is repeated.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

from celery import Celery
from celery.utils.dispatch import Signal

from celery_watermarks import apps, archives
from celery_watermarks.dead_letters import removing, reviving
from celery_watermarks.dead_letters.removing import Outcome, Progress
from celery_watermarks.errors import NotStored, QueueSaturated, StoreUnavailable, WatermarksError
from celery_watermarks.limits import MAILBOX_PREFIX
from celery_watermarks.mailboxes import mailbox
from celery_watermarks.outbox import OutboxPublisher, publisher_for
from celery_watermarks.producer import depth_estimates
from celery_watermarks.records import Admission, Letter, Outgoing
from celery_watermarks.transport import naming

letter_replayed = Signal(name="letter_replayed")
"""Sent by the app, with `letter`, once that is back in a queue."""

_NO_ROOM = "no room for now"


def check_target(to: str | None) -> None:
    if to is not None:
        naming.check_queue_name(to)
        naming.check_is_no_mailbox(to)


def replay(
    app: Celery,
    letters: Iterable[Letter],
    *,
    to: str | None = None,
    force: bool = False,
    defer: bool = False,
    progress: Progress | None = None,
    outcome: Outcome | None = None,
) -> Outcome:
    """`force` passes the hard mark. A letter that does not go stays a letter.

    `defer` is for a caller that will try again. A queue is then filled only as far as the outbox's
    paced rows fill it, which leaves room for new work, and the rest is in `Outcome.deferred`.
    """
    check_target(to)
    outcome = outcome or Outcome()
    with closing(_Sender(app, force, defer)) as sender:
        for page in removing.pages(letters, progress):
            _replay_page(app, page, to, sender, outcome)
    return outcome


def _replay_page(
    app: Celery, page: Sequence[Letter], to: str | None, sender: _Sender, outcome: Outcome
) -> None:
    queue, archive = page[0].queue, archives.of(app)
    if to and queue.startswith(MAILBOX_PREFIX):
        outcome.add(0, len(page), "a mailbox's letter can only go back to its mailbox")
        return
    in_redis = removing.settle_in_archive(app, page)
    shelf = archive or apps.link_of(app).store.letters
    targets = shelf.pin(queue, {letter.id: to or queue for letter in page})
    sent: list[str] = []
    stayed: list[str] = []
    outage: WatermarksError | None = None
    # Only another broker would store a second publish, so only there is it worth a lock.
    ids, is_ours = list(targets), apps.uses_watermarks(app)
    with archive.holding(queue, ids) if archive and not is_ours else nullcontext(ids) as held:
        for letter in page:
            if letter.id not in held:
                outcome.add(0, 1)
                continue
            try:
                cause = sender.send(letter, targets[letter.id], letter.id in in_redis)
            except WatermarksError as error:
                # Raised only once the letters that have gone are removed and counted.
                outage, outcome.in_doubt = error, outcome.in_doubt + 1
                break
            (stayed if cause else sent).append(letter.id)
            if cause == _NO_ROOM:
                outcome.deferred.append(letter)
            elif cause:
                outcome.add(0, 1, cause)
            else:
                letter_replayed.send(app, letter=letter)
        _remove_sent(app, queue, sent, outcome, is_reachable=not outage)
    if outage:
        raise outage
    if stayed:
        shelf.pin(queue, dict.fromkeys(stayed, ""))


def _remove_sent(
    app: Celery, queue: str, sent: Sequence[str], outcome: Outcome, *, is_reachable: bool
) -> None:
    """An archive lets go of them even if the broker has just gone down."""
    archive = archives.of(app)
    outcome.in_doubt += len(sent)
    if is_reachable:
        removed = removing.remove(app, queue, sent, "replayed")
    elif archive:
        removed = archive.remove(queue, sent)
    else:
        return
    outcome.in_doubt -= len(sent)
    outcome.add(removed, len(sent))


class _Sender:
    def __init__(self, app: Celery, force: bool, defer: bool) -> None:
        self._app = app
        self._publisher = None if apps.uses_watermarks(app) else publisher_for(app)
        self._force = force
        self._defer = defer and not force
        self._full: set[str] = set()

    def close(self) -> None:
        if self._publisher:
            self._publisher.close()

    def send(self, letter: Letter, target: str, frees_memory: bool) -> str | None:
        """Returns why it did not go."""
        if target in self._full:
            return _NO_ROOM
        name = ascii((letter.queue, letter.id, round(letter.buried_at * 1000)))
        publish_id = hashlib.sha256(name.encode()).hexdigest()[:24]
        try:
            if target.startswith(MAILBOX_PREFIX):
                mailbox.replay(self._app, letter, publish_id, self._force, frees_memory)
                return None
            message = reviving.revive(letter, publish_id, target)
            if self._publisher:
                return self._through_kombu(self._publisher, message)
            if self._defer:
                message = replace(message, admission=Admission.PACED)
            # As a group that will wait, so that a refusal is not counted, and buries nothing.
            apps.link_of(self._app).store.publishing.publish(
                [message],
                group=True,
                will_wait=True,
                admitted=self._force,
                relayed=True,
                frees_memory=frees_memory,
            )
        except QueueSaturated as refusal:
            return self._refused(target, refusal.reason, can_fit=refusal.can_fit)
        except NotStored as error:
            return f"not sent: {error}"
        return None

    def _refused(self, queue: str, reason: str = "hard", *, can_fit: bool = True) -> str:
        if self._defer and can_fit:
            # Later letters are not tried, or they could take the room that this one waits for.
            self._full.add(queue)
            return _NO_ROOM
        if reason == "memory":
            return "Redis is at maxmemory"
        if reason.startswith(("hard", "ceiling")):
            return f"queue {queue!r} is at its hard mark"
        return f"queue {queue!r} refused it, with the reason {reason!r}"

    def _through_kombu(self, publisher: OutboxPublisher, message: Outgoing) -> str | None:
        queue = message.queue
        if not self._force and depth_estimates.pressure(self._app, queue) == "saturated":
            return self._refused(queue)
        [(_, failure)] = publisher.deliver([message])
        if not failure:
            depth_estimates.count_send(self._app, queue)
            return None
        if failure.kind == "outage":
            raise StoreUnavailable(f"The broker is unavailable: {failure.error}")
        return self._refused(queue) if failure.kind == "full" else f"not sent: {failure.error}"
