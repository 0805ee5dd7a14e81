"""Finds a send's tenant, keys and throttles, and puts them in its headers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from celery._state import get_current_worker_task

from celery_watermarks.errors import ConfigurationError
from celery_watermarks.outbox import scopes
from celery_watermarks.producer import flow_options, keys, tenants
from celery_watermarks.producer.flow_options import FlowOptions
from celery_watermarks.producer.keys import Call
from celery_watermarks.records import Flow, Outgoing
from celery_watermarks.transport import flow_headers, sending

CALL_OPTIONS = frozenset({"tenant", "ordering_key", "unique_key"})

_OUR_HEADERS = (flow_headers.TENANT, flow_headers.KEYS)
# With any of these options, something waits for this very message, or it has run before.
_NEVER_MERGING = "chord group_id link link_error parent_id replaced_task_nesting retries".split()


def attach(call: Call, options: dict[str, Any], hook: object) -> Flow:
    """Takes flow control's options out of a send's `options`, and adds its headers to them."""
    declared, headers = flow_options.of_task(call.task), options.get("headers") or {}
    given = {name: _given(call, name, options.pop(name, None)) for name in CALL_OPTIONS}
    tenant, ordering_key = given["tenant"], given["ordering_key"]

    earlier, is_replacement = _earlier_run(call, options)
    # A retry keeps its place in its key's line, even if its arguments have changed.
    kept = earlier if earlier and not is_replacement else Flow()
    if declared and declared.tenant and not (kept.tenant or kept.ordering_key):
        tenant = tenant or declared.tenant(call)
    if declared and declared.ordering_key and not kept.ordering_key:
        ordering_key = ordering_key or declared.ordering_key(call)
    if earlier:
        tenant, ordering_key = tenant or earlier.tenant, ordering_key or earlier.ordering_key
    if not (tenant or (earlier and earlier.ordering_key)):
        tenant = tenants.from_hook(hook, call) or flow_headers.tenant_in(headers)
        tenant = tenant or tenants.inherited()

    unique_key = ""
    if not earlier and _may_merge(call, options):
        unique_key = given["unique_key"] or _declared_unique_key(declared, call)
    if unique_key and not (declared or call.is_accepted):
        flow_options.check_has_no_debounce(call.task)
    if unique_key and (schema := scopes.schema_of(headers)):
        unique_key = keys.shortened(keys.text_of("unique_key", (schema, unique_key)))
    throttles = declared.throttle_uses(call) if declared else ()
    if call.task is None:
        throttles = kept.throttles

    debounce_ms = declared.debounce_ms if declared and unique_key else 0
    flow = Flow(tenant, ordering_key, unique_key, debounce_ms, throttles)
    added = flow_headers.headers_of(flow, is_ordered=bool(declared and declared.ordering_key))
    if earlier and not is_replacement and flow_headers.PRIORITY not in headers:
        added |= _priority_of_running_task()
    if added or headers:
        # A task may pass its own headers on to a child, which must not get its keys.
        options["headers"] = {k: v for k, v in headers.items() if k not in _OUR_HEADERS} | added
    return flow


def missing_headers(
    task: Any,
    headers: Mapping[str, Any],
    read_arguments: Callable[[], tuple[Sequence[Any], Mapping[str, Any]]],
) -> dict[str, Any] | None:
    """For a worker: what a received message lacks of its task's throttles and ordering key.

    None if it lacks nothing, and then its arguments are not read. Otherwise the headers to set,
    which keep its own tenant and ordering key. Raises only what `read_arguments` raises.
    """
    declared = flow_options.of_task(task)
    if not (declared and (declared.throttles or declared.ordering_key)):
        return None
    if not declared.throttles and flow_headers.has_ordering_key(headers):
        return None
    had = flow_headers.flow_in(headers, merges=False) or Flow()
    has_throttles = {use.name for use in had.throttles} >= {one.name for one in declared.throttles}
    if has_throttles and (not declared.ordering_key or flow_headers.has_ordering_key(headers)):
        return None
    args, kwargs = read_arguments()
    call = Call(task.name, task, args or (), kwargs or {}, is_accepted=True)
    tenant = had.tenant or (declared.tenant(call) if declared.tenant else "")
    flow = Flow(
        tenant or tenants.from_hook(task.app.conf.get(tenants.HOOK), call),
        had.ordering_key or (declared.ordering_key(call) if declared.ordering_key else ""),
        throttles=declared.throttle_uses(call),
    )
    return flow_headers.headers_of(flow, is_ordered=bool(declared.ordering_key))


def check_step(step: Mapping[str, Any]) -> None:
    """A workflow's later step, whose bad key must be refused while its sender can hear of it."""
    options = step.get("options") or {}
    for name in CALL_OPTIONS & options.keys():
        keys.checked(name, keys.text_of(name, options[name]))


def check_not_behind_sender(messages: Sequence[Outgoing]) -> None:
    """For `feed`, which would wait for messages that cannot start until its own task has ended."""
    ordered = [(one.queue, one.flow[:2]) for one in messages if one.flow and one.flow.ordering_key]
    if ordered and (running := get_current_worker_task()):
        own = flow_headers.flow_in(tenants.headers_of(running.request)) or Flow()
        if ((running.request.delivery_info or {}).get("routing_key"), own[:2]) in ordered:
            raise ConfigurationError(
                f"Task {running.name!r} feeds tasks with its own ordering key "
                f"{own.ordering_key!r}. They cannot start until it has ended, so it would wait for "
                "room for ever. Give it another key or queue, or send them as a group."
            )


def refuse_on_another_broker(call: Call, options: dict[str, Any], hook: object) -> None:
    """Accepted work goes on without them, as it must after `migrate --to`."""
    used = [name for name in sorted(CALL_OPTIONS) if options.pop(name, None) is not None]
    used += flow_options.names_declared(call.task.__class__)
    used += [] if hook is None else [f"The setting {tenants.HOOK}"]
    if used and not call.is_accepted:
        raise ConfigurationError(
            f"{used[0]} needs a watermarks:// broker, and this one would ignore it, so task "
            f"{call.name!r} was not sent. Change the broker URL, or remove it."
        )


def check_mergeable(options: dict[str, Any], *, has_protocol_1: bool) -> None:
    """A merge keeps the newest message under the first one's id, so it must not name its own."""
    if has_protocol_1:
        raise ConfigurationError(
            "A unique key needs task_protocol = 2, since protocol 1 has the task's id in its body. "
            "Change that setting, or remove unique_by and unique_key."
        )
    if task_id := options.get("task_id"):
        options["task_id"] = sending.task_id_of({"id": task_id}) or task_id


def _given(call: Call, name: str, value: object) -> str:
    return "" if value is None else call.key(name, lambda _: value)


def _earlier_run(call: Call, options: Mapping[str, Any]) -> tuple[Flow | None, bool]:
    """The flow of the run that this send continues, and whether it is by `replace`."""
    running, task_id = get_current_worker_task(), options.get("task_id")
    if running and task_id is not None and running.request.id == task_id:
        # Not the send's headers, which `retry(headers=...)` replaces.
        headers, request = tenants.headers_of(running.request), running.request
        nesting = options.get("replaced_task_nesting") or 0
        is_replacement = running.name != call.name or nesting > (request.replaced_task_nesting or 0)
        return flow_headers.flow_in(headers) or Flow(), is_replacement
    if options.get("retries"):
        return flow_headers.flow_in(options.get("headers") or {}) or Flow(), False
    return None, False


def _priority_of_running_task() -> dict[str, Any]:
    running = get_current_worker_task()
    priority = tenants.headers_of(running and running.request).get(flow_headers.PRIORITY)
    return {} if priority is None else {flow_headers.PRIORITY: priority}


def _may_merge(call: Call, options: Mapping[str, Any]) -> bool:
    # A chain's last step has an empty `chain`, and a chord's body only an id that others know.
    if "chain" in options or (call.is_accepted and options.get("task_id")):
        return False
    return not any(map(options.get, _NEVER_MERGING))


def _declared_unique_key(declared: FlowOptions | None, call: Call) -> str:
    if declared and declared.unique_key:
        return declared.unique_key(call)
    if declared and declared.debounce_ms and not call.is_accepted:
        raise ConfigurationError(
            f"debounce of task {call.name!r} has no effect without a unique key. Give the task "
            "unique_by=..., or the call unique_key=..."
        )
    return ""
