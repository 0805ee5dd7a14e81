"""The metrics that name tasks, tenants and throttles.

Those names are users' own and without bound, so only a queue with a label of its own has them, and
only for its deepest or busiest few.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from celery_watermarks.dead_letters.summaries import as_text
from celery_watermarks.facts import Percentiles, TaskStatus, ThrottleStatus
from celery_watermarks.metrics.building import PREFIX, Fleet, Samples, by_queue

_MOST_TENANTS = 5
_MOST_TASKS = 10
_MOST_THROTTLES = _MOST_PAUSED = 100

_OF_TASKS: dict[str, tuple[str, Callable[[TaskStatus], float]]] = {
    "task_depth": ("Messages of one of the deepest or busiest tasks.", lambda t: t.depth),
    "task_refused_recently": ("Its sends refused in the last five minutes.", lambda t: t.refused),
}
_TOTALS_OF_TASKS: dict[str, tuple[str, Callable[[TaskStatus], float]]] = {
    "task_runs": ("Its runs that have ended, in whatever way.", lambda t: t.runs),
    "task_failures": ("Its runs that failed for good.", lambda t: t.failures),
}
_TIMES = {"wait": "How long {} lately waited to start.", "run_time": "How long {} lately ran."}
_OF_THROTTLES: dict[str, tuple[str, Callable[[ThrottleStatus], float | None]]] = {
    "throttle_starts_per_second": ("The rate in force.", lambda t: t.allowance.rate),
    "throttle_concurrency": ("The concurrency in force.", lambda t: t.allowance.concurrency),
    "throttle_overridden": ("1 while it is overridden.", lambda t: bool(t.override_ends_at)),
}


def of_queues(fleet: Fleet) -> Iterator[Metric]:
    yield from _tenants(fleet)
    yield from _tasks(fleet)
    for name, (meaning, read) in _OF_THROTTLES.items():
        numbers = (
            ((label, as_text(throttle.name)), value)
            for label, series in fleet.items()
            for throttle in series.throttles[:_MOST_THROTTLES]
            if (value := read(throttle)) is not None
        )
        yield by_queue(GaugeMetricFamily, name, meaning, numbers, "throttle")


def of_paused_tasks(seconds: Mapping[str, float]) -> Iterator[Metric]:
    yield GaugeMetricFamily(PREFIX + "paused_tasks", "Tasks that are paused.", value=len(seconds))
    meaning = "For how long an operator has paused a task."
    family = GaugeMetricFamily(PREFIX + "task_paused_seconds", meaning, labels=("task",))
    for task in sorted(seconds, key=lambda task: -seconds[task])[:_MOST_PAUSED]:
        family.add_metric((as_text(task),), seconds[task])
    yield family


def _tenants(fleet: Fleet) -> Iterator[Metric]:
    queues = {label: series.only for label, series in fleet.items() if series.only}
    depths = {
        (label, one.name): one.depth
        for label, queue in queues.items()
        for one in queue.tenants[:_MOST_TENANTS]
    }
    meaning = "Messages of one of the deepest tenants."
    yield by_queue(GaugeMetricFamily, "tenant_depth", meaning, depths.items(), "tenant")
    refused = {
        (label, one.name): one.count
        for label, queue in queues.items()
        for one in queue.refusals.tenants[:_MOST_TENANTS]
    }
    meaning = "Sends refused in the last five minutes, of one of the most refused tenants."
    yield by_queue(GaugeMetricFamily, "tenant_refused_recently", meaning, refused.items(), "tenant")


def _tasks(fleet: Fleet) -> Iterator[Metric]:
    tasks = {(label, t.name): t for label, s in fleet.items() for t in _foremost(s.tasks)}
    for kind, table in ((GaugeMetricFamily, _OF_TASKS), (CounterMetricFamily, _TOTALS_OF_TASKS)):
        for name, (meaning, read) in table.items():
            samples = ((labels, read(task)) for labels, task in tasks.items())
            yield by_queue(kind, name, meaning, samples, "task")
    for field, meaning in _TIMES.items():
        own = {(label,): getattr(s.only, field) for label, s in fleet.items() if s.only}
        name, said = f"queue_{field}_seconds", meaning.format("its tasks have")
        yield by_queue(GaugeMetricFamily, name, said, _percentiles(own.items()), "percentile")
        each = {labels: getattr(task, field) for labels, task in tasks.items()}
        name, said = f"task_{field}_seconds", meaning.format("a task has")
        yield by_queue(
            GaugeMetricFamily, name, said, _percentiles(each.items()), "task", "percentile"
        )


def _foremost(tasks: Sequence[TaskStatus]) -> list[TaskStatus]:
    """Half are the deepest. The others go by their totals, which change places seldom."""
    deepest = [task for task in tasks[: _MOST_TASKS // 2] if task.depth]
    others = sorted(tasks[len(deepest) :], key=lambda task: (-task.runs, -task.refused))
    return [*deepest, *others][:_MOST_TASKS]


def _percentiles(found: Iterable[tuple[tuple[str, ...], Percentiles | None]]) -> Samples:
    for labels, times in found:
        for name, seconds in vars(times).items() if times else ():
            yield (*labels, name.removeprefix("p")), seconds
