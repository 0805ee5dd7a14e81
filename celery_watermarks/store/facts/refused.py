"""Reads whose sends were refused, from the fields of `lua/include/facts/refused.lua`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from celery_watermarks.facts import Refusals, Refused

_MINUTES = 5
_MOST_NAMED = 20


def refusals_in(meta: Mapping[bytes, bytes], now_ms: int) -> Refusals:
    total, by_kind = 0, defaultdict[bytes, Counter[bytes]](Counter)
    for field, count in meta.items():
        if field.startswith(b"refused:"):
            _, minute, *whose = field.split(b":", 3)
            if not 0 <= now_ms // 60_000 - int(minute) < _MINUTES:
                continue
            if not whose:
                total += int(count)
            elif len(whose) == 2:
                by_kind[whose[0]][whose[1]] += int(count)

    def ranked(kind: bytes) -> tuple[Refused, ...]:
        most = sorted(by_kind[kind].items(), key=lambda one: (-one[1], one[0]))[:_MOST_NAMED]
        return tuple(Refused(name.decode(errors="replace"), count) for name, count in most)

    return Refusals(total, ranked(b"tenant"), ranked(b"task"), ranked(b"producer"))
