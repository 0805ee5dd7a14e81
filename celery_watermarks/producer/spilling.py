"""Turns a refusal into paced rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

from celery import Celery

from celery_watermarks.errors import ConfigurationError, DuplicateSend, QueueSaturated
from celery_watermarks.outbox import storage
from celery_watermarks.producer import context, flow_options
from celery_watermarks.producer.holding import Held
from celery_watermarks.records import Outgoing
from celery_watermarks.transport import flow_headers, sending
from celery_watermarks.transport.batch import Batch
from celery_watermarks.transport.waiting import store_patiently

OPTION = "on_saturated='spill'"


@dataclass
class SpillingBatch(Batch):
    """An ordinary batch, until one of its sends asks to spill."""

    _spills_for: Celery | None = None
    _using: str | None = None

    @property
    def may_spill(self) -> bool:
        return self._spills_for is not None

    def allow_spill(self, app: Celery, using: str | None) -> None:
        self._spills_for, self._using = app, using
        # Members that streamed in later would go straight past those that were spilled.
        self.streams = False

    def commit(self) -> None:
        if self.committed:
            return
        held = (message for messages in self.messages.values() for message in messages)
        if self.may_spill and any(message.flow and message.flow.needs_order for message in held):
            raise ConfigurationError(flow_options.SPILL_BREAKS_ORDER)
        if (sender := context.innermost()) and sender.hold and not sender.is_call:
            sender.hold.held.append(Held(self))
        elif self.may_spill:
            self._store_or_spill()
        else:
            super().commit()

    def spill(self, messages: list[Outgoing]) -> None:
        rows = [_as_row(message) for message in messages]
        storage.needed_for(OPTION).spill(self._spills_for, rows, self._using)

    def _store_or_spill(self) -> None:
        for link, messages in self.messages.items():
            try:
                # As a group, so that `overflow` buries neither this message nor another.
                firsts = store_patiently(link, messages, 0, group=True)
            except QueueSaturated as refusal:
                if not refusal.can_fit:
                    raise
                self.spill(messages)
            else:
                if firsts:
                    raise DuplicateSend(firsts[0])
        self.committed = True
        for action in self.afterwards:
            action()


def _as_row(message: Outgoing) -> Outgoing:
    """Each row needs an id of its own, and one publish has one for all its queues."""
    return replace(message, id=sending.new_publish_id(), lane=flow_headers.whole_lane(message.lane))
