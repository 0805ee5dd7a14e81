"""Durations in buckets, whose counts from any number of workers can simply be added up.

Bucket 1 is a tenth of a millisecond, and there are four to each doubling. So the middle of a bucket
is within 9% of anything in it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from celery_watermarks.facts import Percentiles

_SHORTEST = 0.0001
_PER_DOUBLING = 4
_LAST = 160


def bucket_of(seconds: float) -> int:
    if seconds <= _SHORTEST:
        return 1
    return min(int(_PER_DOUBLING * math.log2(seconds / _SHORTEST)) + 1, _LAST)


def percentiles_in(buckets: Sequence[int]) -> Percentiles | None:
    """Reads what `lua/include/facts/histograms.lua` has found."""
    middles = (_SHORTEST * 2 ** ((bucket - 0.5) / _PER_DOUBLING) for bucket in buckets)
    return Percentiles(*(float(f"{one:.3g}") for one in middles)) if all(buckets) else None
