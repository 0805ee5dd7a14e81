"""Holds several publishes back, to store them in one step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from celery_watermarks.errors import ConfigurationError, StoreUnavailable
from celery_watermarks.records import Admission, Outgoing
from celery_watermarks.transport.ceilings import Ceilings
from celery_watermarks.transport.link import Link
from celery_watermarks.transport.waiting import store_patiently


@dataclass
class Batch:
    """Publishes held back, to be stored together or not at all."""

    is_for_outbox: ClassVar[bool] = False

    admission: Admission
    streams: bool = False
    """Commit at the first member, and admit the rest as they come."""
    holds_group: bool = False
    patience: float = 0
    messages: dict[Link, list[Outgoing]] = field(default_factory=dict)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    if_refused: list[Callable[[], None]] = field(default_factory=list)
    group_ids: set[str] = field(default_factory=set)
    committed: bool = False
    ceilings: Ceilings | None = None
    """For a group, which is refused as soon as it is too large ever to fit."""

    def add(self, link: Link, messages: list[Outgoing]) -> None:
        if self.holds_group and messages[0].idempotency_key:
            raise ConfigurationError(
                "idempotency_key cannot be used in a group or chord, which would wait for ever for "
                "a member that was not sent. Put the key on a task that sends the group."
            )
        if self.committed:
            link.store.publishing.publish(messages, admitted=True)
            return
        self.messages.setdefault(link, []).extend(messages)
        if self.ceilings:
            self.ceilings.watch(link, messages, self.messages[link])
        # Celery sends `chord_unlock` ahead of the header, perhaps to another queue.
        if self.streams and messages[0].task != "celery.chord_unlock":
            try:
                self.commit()
            except StoreUnavailable:
                # Kombu will publish these again.
                del self.messages[link][-len(messages) :]
                raise

    def absorb(self, other: Batch) -> None:
        for link, messages in other.messages.items():
            self.messages.setdefault(link, []).extend(messages)
        self.afterwards += other.afterwards
        self.if_refused += other.if_refused
        self.group_ids |= other.group_ids

    def when_committed(self, action: Callable[[], None]) -> None:
        if self.committed:
            action()
        else:
            self.afterwards.append(action)

    def commit(self) -> None:
        if not self.committed:
            for link, messages in self.messages.items():
                store_patiently(link, messages, self.patience, group=True)
            self.committed = True
            for action in self.afterwards:
                action()

    @property
    def task_ids(self) -> list[str]:
        return [message.task_id for bound in self.messages.values() for message in bound]
