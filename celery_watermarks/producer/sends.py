"""One call of `send_task`, which every `delay` and `apply_async` ends in.

It checks the options and chooses the destination: Redis, a batch or the outbox. Celery then builds
the message, and hands it to a producer that leads there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from celery import Celery
from celery._state import get_current_worker_task
from kombu import Producer
from kombu.exceptions import OperationalError

from celery_watermarks import apps, values
from celery_watermarks.errors import ConfigurationError, DuplicateSend, NotStored
from celery_watermarks.outbox import inbox, scopes, storage
from celery_watermarks.producer import (
    context,
    flow_options,
    flows,
    groups,
    misplaced,
    neighbours,
    outages,
    outbox_batch,
    result_cleanup,
    spilling,
    tenants,
)
from celery_watermarks.producer.context import Sender
from celery_watermarks.producer.first_contact import ask_broker_before
from celery_watermarks.producer.holding import Held, SingleSend
from celery_watermarks.producer.keys import Call
from celery_watermarks.records import Admission, Flow
from celery_watermarks.store.redis.send_clock import SendClock
from celery_watermarks.transport import protocol_1, sending
from celery_watermarks.transport.channel import Channel

Send = Callable[..., Any]

_KEY_IN_WORKFLOW = (
    "idempotency_key cannot be used in a chain, group or chord, which would wait for ever for a "
    "task that was not sent. Put the key on a task that sends the workflow."
)
_MOST_SPARES = 16
_MAY_BRING_FLOW = flows.CALL_OPTIONS | {"headers"}


class Outlet:
    """What an app's sends share. It lasts as long as the app's pool: not past a fork or a close."""

    def __init__(self, app: Celery) -> None:
        self.is_ours = apps.uses_watermarks(app)
        self.has_protocol_1 = app.conf.task_protocol == 1
        self.checked_tasks: set[type] = set()
        self.plain_tasks: set[type] = set()
        """Those that are known to declare no flow control."""
        # Looking through all of an app's settings is slow, so a send looks only at its changes.
        self.changed_settings: Mapping[str, Any] = app.conf.changes
        is_changed = tenants.HOOK in self.changed_settings
        self.tenant_hook = None if is_changed else app.conf.get(tenants.HOOK)
        self.declared_queues: set[tuple[object, int]] = set()
        """The broker and hash of each queue of a direct exchange that any producer has declared."""
        self.spares: list[Any] = [None]
        """Producers that are kept outside Kombu's pool, where a send would spend a sixth of its
        time. One costs no socket, since those belong to the process."""

    @classmethod
    def of(cls, app: Celery) -> Outlet:
        of_pool = vars(app.pool)
        outlet: Outlet = of_pool.get("watermarks") or of_pool.setdefault("watermarks", cls(app))
        return outlet


def send_task(original: Send, app: Celery, /, *args: Any, **options: Any) -> Any:
    outlet, sender = Outlet.of(app), context.current(app)
    task = options.get("task_type") or app._tasks.get(args[0] if args else options.get("name"))
    is_for_outbox = bool(sender.batch and sender.batch.is_for_outbox)
    if not (outlet.is_ours or is_for_outbox or concerns_us(app, task)):
        return original(app, *args, **options)

    wants_outbox, using = take_outbox_options(options)
    using = using or getattr(task, "using", None)
    flow = _attach_flow(outlet, sender, task, args, options)
    _check(outlet, sender, task, options)
    send = partial(_send_as, sender, outlet, partial(original, app, *args), task)
    if wants_outbox or is_for_outbox:
        with outbox_batch.writing(app, using) as sender.batch:
            return send({**options, **outbox_batch.recording(app, sender.batch)})

    policy = options.get("on_saturated", getattr(task, "on_saturated", None))
    is_new_work = sender.admission is not Admission.CONTINUATION
    try:
        with (
            SendClock(OperationalError)
            if is_new_work
            else outages.waiting_for_redis(app, sender.admission)
        ):
            if policy == "spill":
                if flow and flow.needs_order and not sender.admission.exempt:
                    raise ConfigurationError(flow_options.SPILL_BREAKS_ORDER)
                return _send_or_spill(
                    sender, partial(send, {**options, "on_saturated": "raise"}), using
                )
            if sender.hold and not sender.batch and sender.hold.takes(policy):
                batch = sender.batch = SingleSend(Admission.ORDINARY)
                result = send(options, may_wait=True)
                sender.hold.held.append(Held(batch, result, options, sender.fields))
                return result
            return send(options, may_wait=policy == "wait")
    except DuplicateSend as duplicate:
        result = (options.get("result_cls") or app.AsyncResult)(duplicate.task_id)
        result.ignored = bool(options.get("ignore_result"))
        result.duplicate = True
        return result


def concerns_us(app: Celery, task: Any = None) -> bool:
    """An app on another broker is left alone, unless it or its task has asked for our options."""
    return isinstance(task, apps.HasTaskOptions) or apps.behind(app) in apps.installed


def take_outbox_options(
    options: dict[str, Any], defaults: Mapping[str, Any] | None = None
) -> tuple[bool, str | None]:
    """Removes `outbox` and `using`, which must reach neither the broker nor a chord's body."""
    wanted = options.pop("outbox", defaults.get("outbox") if defaults else None)
    using = options.pop("using", defaults.get("using") if defaults else None)
    return wanted is not None and values.flag("outbox", wanted), using


def _attach_flow(
    outlet: Outlet, sender: Sender, task: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> Flow | None:
    hook = outlet.changed_settings.get(tenants.HOOK, outlet.tenant_hook)
    if (
        hook is None
        and task.__class__ in outlet.plain_tasks
        and _MAY_BRING_FLOW.isdisjoint(options)
        and not (sender.parent_tenant or get_current_worker_task())
    ):
        return None
    if flow_options.of_task(task) is None:
        outlet.plain_tasks.add(task.__class__)
    given = {**options, **dict(zip(("name", "args", "kwargs"), args, strict=False))}
    name, is_accepted = str(given.get("name")), sender.admission is Admission.CONTINUATION
    call = Call(name, task, given.get("args") or (), given.get("kwargs") or {}, is_accepted)
    if not outlet.is_ours:
        flows.refuse_on_another_broker(call, options, hook)
        return None
    flow = flows.attach(call, options, hook)
    if flow.unique_key and not is_accepted:
        flows.check_mergeable(options, has_protocol_1=outlet.has_protocol_1)
    return flow


def _check(outlet: Outlet, sender: Sender, task: Any, options: dict[str, Any]) -> None:
    if options.get("idempotency_key") is not None:
        scopes.scope_key(options)
        # A producer that does not have the task's code cannot know that it needs no header.
        if task is None or getattr(task, "has_inbox", False):
            inbox.carry_key(options)
        _check_key(sender, options)
    # A continuation's options were checked when its workflow was sent, and it must not fail now.
    if sender.admission.exempt:
        return
    if outlet.is_ours or isinstance(task, apps.HasTaskOptions):
        if type(task) not in outlet.checked_tasks:
            misplaced.check_task(task)
            misplaced.check_base(task)
            outlet.checked_tasks.add(type(task))
        if not misplaced.NOT_ON_CALL.isdisjoint(options):
            misplaced.check_call(options)
    for step in (*(options.get("chain") or ()), options.get("chord")):
        if step and isinstance(step, Mapping):
            if step.get("options", {}).get("idempotency_key") is not None:
                raise ConfigurationError(_KEY_IN_WORKFLOW)
            flows.check_step(step)


def _check_key(sender: Sender, options: dict[str, Any]) -> None:
    others_depend_on_it = any(options.get(name) for name in ("chain", "chord", "group_id"))
    continues_itself = options.get("retries") or options.get("replaced_task_nesting")
    if continues_itself or (others_depend_on_it and sender.admission is Admission.CONTINUATION):
        del options["idempotency_key"]
    elif others_depend_on_it:
        raise ConfigurationError(_KEY_IN_WORKFLOW)


def _send_or_spill(sender: Sender, send: Send, using: str | None) -> Any:
    app = sender.app
    if sender.admission.exempt:
        return send()
    storage.needed_for(spilling.OPTION)
    if sender.batch or not apps.uses_watermarks(app):
        # The other kind of batch is `feed`'s, which waits for room.
        if isinstance(sender.batch, spilling.SpillingBatch):
            sender.batch.allow_spill(app, using)
        return send()
    batch = sender.batch = spilling.SpillingBatch(Admission.ORDINARY)
    batch.allow_spill(app, using)
    with groups.leaving_nothing_behind(app, batch):
        result = send()
        groups.commit(app, batch)
    if sender.hold and sender.hold.held and not batch.committed:
        sender.hold.held[-1].result = result
    return result


def _send_as(
    sender: Sender,
    outlet: Outlet,
    send: Send,
    task: Any,
    options: dict[str, Any],
    *,
    may_wait: bool = False,
) -> Any:
    """Has Celery build and publish the message, and clears up if it is not stored."""
    batch, sender.is_call = sender.batch, True
    if outlet.has_protocol_1:
        protocol_1.watch(context.is_in_our_call)
    if outlet.is_ours and sender.admission.exempt:
        # Celery 5.7 repeats a callback's publish with a fresh copy of its properties.
        options.setdefault(sending.PUBLISH_ID, sending.new_publish_id())
    try:
        with sender:
            result = _with_producer(sender.app, outlet, send, options, may_wait)
            sender.has_sent = not batch
    except NotStored as refusal:
        _clear_up(sender, task, refusal)
        raise
    if batch:
        batch.when_committed(context.note_send)
        if unlock := neighbours.lock_taken_for(task):
            batch.if_refused.append(unlock)
    return result


def _with_producer(
    app: Celery, outlet: Outlet, send: Send, options: dict[str, Any], may_wait: bool
) -> Any:
    """While the spares are busy, senders that will not wait share the pool, which bounds them."""
    has_own = options.get("producer") or options.get("publisher") or options.get("connection")
    if has_own or not outlet.is_ours:
        return send(**options)
    try:
        producer = outlet.spares.pop()
    except IndexError:
        # One that waited for room while it held a pooled producer would keep the others out.
        if not may_wait:
            return send(**options)
        producer = None
    kept = None
    try:
        producer = producer or Producer(app.connection_for_write(), auto_declare=False)
        result = send(**{**options, "producer": producer})
        kept = producer
        return result
    except NotStored:
        kept = producer
        raise
    finally:
        # After any other error a new connection declares its queues again.
        if len(outlet.spares) < _MOST_SPARES:
            outlet.spares.append(kept)


def _clear_up(sender: Sender, task: Any, refusal: NotStored) -> None:
    if unlock := neighbours.lock_taken_for(task):
        unlock()
    neighbours.end_opentelemetry_span(sender.fields, refusal)
    if (task_id := sender.fields.get("id")) and not sender.fields.get("ignore_result"):
        with result_cleanup.best_effort():
            result_cleanup.unsubscribe(sender.app, [task_id])


def declare_unless_known(
    original: Send, producer: Any, /, entity: Any, *args: Any, **policy: Any
) -> Any:
    """Kombu copies a queue twice for each send, only to find that it has declared it."""
    channel = producer.channel
    transport = isinstance(channel, Channel) and channel.connection
    if transport and hash(entity) in transport.client.declared_entities:
        return False
    if not (transport and (sender := context.innermost()) and sender.is_call):
        return original(producer, entity, *args, **policy)
    # Async sends share their threads, and one that waited here for Redis would hold up the others.
    known = Outlet.of(sender.app).declared_queues
    if sender.hold and (transport.link, hash(entity)) in known:
        return False
    declared = original(producer, entity, *args, **policy)
    is_direct = getattr(getattr(entity, "exchange", None), "type", None) == "direct"
    if is_direct and entity.can_cache_declaration:
        known.add((transport.link, hash(entity)))
    return declared


def subscribe_if_awaited(original: Send, backend: Any, producer: Any, task_id: str) -> Any:
    """`feed` and beat keep no result, so nobody could wait on the subscription."""
    if (sender := context.innermost()) and sender.is_call:
        is_fed = sender.batch and sender.batch.admission is Admission.PACED
        if is_fed or sender.beat_entry is not None:
            return None
        if not backend.result_consumer._pubsub:
            ask_broker_before(backend, producer)
    return original(backend, producer, task_id)
