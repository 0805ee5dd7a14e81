"""Turns the outcome of `lua/describe.lua` into a `QueueStatus`."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from celery_watermarks.facts import Inflow, Portion, QueueStatus, State
from celery_watermarks.limits import Limits
from celery_watermarks.store.facts.histograms import percentiles_in
from celery_watermarks.store.facts.refused import refusals_in
from celery_watermarks.store.session import pairs
from celery_watermarks.store.snapshot import in_force
from celery_watermarks.store.tallies import INFLOW, Tally, counters_in, sent_lately, tallies_in

# For so long after a refusal a queue counts as refusing.
_REFUSING_MS = 5_000
_PACING_MS = 10_000
_RUNS_SHOWN_MS = 5 * 60 * 1000


def _state(limits: Limits, depth: int, held: int, size: int, episode: bool) -> State:
    full = limits.hard is not None and depth >= limits.hard
    # Bytes stop short of their mark, so they are full once a message of average size won't fit.
    if full or (limits.hard_bytes and held and size + size / held > limits.hard_bytes):
        return "saturated"
    mark = limits.soft or limits.hard
    above_half = (mark and depth > mark / 2) or (limits.hard_bytes and size > limits.hard_bytes / 2)
    return "soft" if (mark and depth >= mark) or (episode and above_half) else "ok"


def _saturation(*uses: tuple[int | None, int]) -> float | None:
    return max(
        (used / mark if mark else 1 for mark, used in uses if mark is not None), default=None
    )


def _soonest(*races: tuple[float | None, float, float]) -> float | None:
    """Each is a mark, how much of it is used, and how fast that grows."""
    times = [(mark - used) / rate for mark, used, rate in races if mark is not None and rate > 0]
    return round(max(min(times), 0), 1) if times else None


class Description:
    def __init__(self, queue: str, reply: Sequence[Any]) -> None:
        self._queue = queue
        figures, meta, remains, self._tenants = reply
        self._figures = json.loads(figures)
        self._now_ms: int = self._figures["now"]
        self._drain_rate = round(self._figures["drain_rate"], 2)
        self._meta: Mapping[bytes, bytes] = pairs(meta)
        self._lately = sent_lately(self._meta)
        self._remains: Mapping[bytes, bytes] = pairs(remains)

    def status(
        self, stored_if_new: Callable[[str], str], maxmemory: Callable[[str], int]
    ) -> QueueStatus:
        """Without consumers and producers."""
        meta, figures = self._meta, self._figures
        names = ("depth", "ready", "blocked", "leased", "scheduled", "dead")
        depth, ready, blocked, leased, scheduled, dead = (figures[name] for name in names)
        # What a tenant holds beyond its share through an exemption fills the queue for it alone.
        counted, counted_bytes = figures["counted"], figures["counted_bytes"]
        limits, override = in_force(meta.get(b"limits") or stored_if_new(self._queue), self._now_ms)
        size, held = int(meta.get(b"bytes", 0)), ready + blocked + leased + scheduled
        in_episode = meta.get(b"episode") == b"1"
        state = _state(limits, counted, held, counted_bytes, in_episode)
        # A flooded queue is just under its mark after every ack, and must not flicker.
        is_near = state != "ok" or (limits.hard_wait and in_episode and ready)
        was_full = self._is_recent(int(meta.get(b"full_at", 0)), _REFUSING_MS)
        if figures.get("past_hard_wait") or (is_near and was_full and limits.enforce):
            state = "saturated"
        elif figures.get("past_soft_wait") and state == "ok":
            state = "soft"
        dead_bytes = int(meta.get(b"dead_bytes", 0))
        dead_state = limits.dead_state(dead, dead_bytes, maxmemory(self._queue)) if dead else "ok"
        if dead_state == "saturated":
            state = dead_state
        paused = meta.get(b"paused") == b"1"
        inflow = self._inflow("", meta.get(b"ingress"), self._lately.values())
        outflow = 0 if paused else self._drain_rate
        growth = inflow.rate - outflow
        byte_growth = inflow.byte_rate - outflow * size / held if held else 0
        # Paced sends stop short of the marks, so they can never fill the queue.
        paced = self._inflow("", meta.get(b"paced"), ())
        full_in = _soonest(
            (limits.hard, depth, growth - paced.rate),
            (limits.hard_bytes, size, byte_growth - paced.byte_rate),
        )
        refusal_rate = round(figures["refusal_rate"], 2)
        # What is being refused will take any room that appears.
        if self._is_recent(figures.get("refused_at", 0), _REFUSING_MS):
            growth += refusal_rate
        # So will paced work that is waiting for some, and nothing says how much of that there is.
        if self._is_recent(int(meta.get(b"paced_at", 0)), _PACING_MS):
            growth = max(growth, 0)
        runs = figures.get("runs", {})
        has_run = self._is_recent(runs.get("at", 0), _RUNS_SHOWN_MS)
        # Sends are smoothed for longer than acks, so a drained burst would still look like growth.
        if not ready + blocked + scheduled:
            full_in = None
        unfinished = ready + blocked + leased
        wait_ms, since_ms = figures.get("expected_wait"), meta.get(b"episode_since")
        return QueueStatus(
            name=self._queue,
            state=state,
            depth=depth,
            ready=ready,
            leased=leased,
            scheduled=scheduled,
            bytes=size,
            dead=dead,
            dead_bytes=dead_bytes,
            dead_state=dead_state,
            oldest_age=figures["oldest_age"] / 1000,
            soft=limits.soft,
            hard=limits.hard,
            hard_bytes=limits.hard_bytes,
            ceiling=limits.ceiling,
            overflow=limits.overflow,
            enforce=limits.enforce,
            drain_rate=outflow,
            counters=counters_in(meta),
            ceiling_bytes=limits.ceiling_bytes,
            saturation=_saturation((limits.hard, counted), (limits.hard_bytes, counted_bytes)),
            paused=paused,
            override=override,
            ingress_rate=inflow.rate,
            ingress_byte_rate=inflow.byte_rate,
            full_in=0 if state == "saturated" else full_in,
            empty_in=_soonest((unfinished, 0, -growth)) if unfinished else 0,
            blocked=blocked,
            expected_wait=None if wait_ms is None else round(wait_ms / 1000, 1),
            episode_since=int(since_ms) / 1000 if in_episode and since_ms else None,
            soft_wait=limits.soft_wait,
            hard_wait=limits.hard_wait,
            tenant_hard=limits.tenant_hard,
            tenant_weights=dict(limits.tenant_weights or {}),
            tenants=tuple(
                Portion(name.decode(errors="replace"), n)
                for name, n in sorted(pairs(self._tenants).items(), key=lambda one: -one[1])
            ),
            refusal_rate=refusal_rate,
            refusals=refusals_in(meta, self._now_ms),
            failure_rate=round(max(runs.get("failure_rate", 0), figures["death_rate"]), 2),
            failing=runs.get("failing", False) or figures["dying"],
            wait=percentiles_in(runs["wait"]) if has_run else None,
            run_time=percentiles_in(runs["run_time"]) if has_run else None,
        )

    def _is_recent(self, at_ms: float, within_ms: int) -> bool:
        return self._now_ms - at_ms < within_ms

    def has_dispatcher(self) -> bool:
        """For a mailbox. Its dispatcher need not be subscribed while it is busy."""
        return int(self._meta.get(b"holder_until", 0)) > self._now_ms

    def producers(self) -> tuple[Inflow, ...]:
        inflows = []
        for field, packed in self._meta.items():
            if (node := field.removeprefix(b"from:")) != field:
                lately = [self._lately[node]] if node in self._lately else []
                inflows.append(self._inflow(node.decode(errors="replace"), packed, lately))
        return tuple(sorted(inflows, key=lambda one: (-one.byte_rate, -one.total_bytes, one.node)))

    def tallies(self) -> list[Tally]:
        """The last is that of the queue's present series."""
        earlier = tallies_in(self._queue, self._remains) if self._remains else []
        return (
            earlier + tallies_in(self._queue, self._meta) if self._meta or not earlier else earlier
        )

    def _inflow(self, node: str, packed: bytes | None, lately: Iterable[Sequence[float]]) -> Inflow:
        if not packed:
            return Inflow(node, 0, 0, 0)
        total, byte_rate, rate, tau, at = INFLOW.unpack(packed)

        def fading(since: float) -> float:
            return math.exp(-max(self._now_ms - since, 0) / tau)

        rate, byte_rate = rate * fading(at), byte_rate * fading(at)
        for messages, size, last_at in lately:
            weight = 1000 * fading(last_at) / tau
            total, rate, byte_rate = (
                total + size,
                rate + weight * messages,
                byte_rate + weight * size,
            )
        # The average starts at zero, so it reads low at first. Divide by the share that has filled.
        filled = 1 - fading(min(int(self._meta[b"ingress_since"]), self._now_ms - 1000))
        return Inflow(node, round(rate / filled, 2), round(byte_rate / filled, 1), int(total))
