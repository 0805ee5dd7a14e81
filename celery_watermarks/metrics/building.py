"""What the modules that define metrics share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from celery_watermarks.metrics.series import Series

PREFIX = "celery_watermarks_"

Fleet = Mapping[str, Series]
Samples = Iterable[tuple[tuple[str, ...], float]]


def by_queue(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    samples: Samples,
    *more_labels: str,
) -> Metric:
    family = kind(PREFIX + name, meaning, labels=("queue", *more_labels))
    for labels, value in samples:
        family.add_metric(labels, value)
    return family
