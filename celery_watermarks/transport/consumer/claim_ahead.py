"""Decides whether a channel claims its next messages while it still has some to run.

That hides a round trip, but within the same prefetch limit each claim is smaller. So the policy
times claims and deliveries, and claims ahead only while the one is worth hiding behind the other.
"""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from celery_watermarks.transport.consumer.application import Application

# A round trip is not worth hiding once a full claim runs for this many times as long.
_NEGLIGIBLE = 100
# Below this prefetch, halves make so many more claims that the solo pool loses by them.
_LEAST_TO_HALVE = 8


class ClaimAhead:
    clock: Callable[[], float] = staticmethod(monotonic)
    """The only time that it goes by. A test may set it."""

    def __init__(self) -> None:
        self.delivery_seconds = 0.0
        """How long the application's callback took for the last message."""
        self.has_keys = False
        """The last message had keys. Those take Redis so long that even small halves pay."""
        self._claim_seconds = 0.0
        self._batch_size, self._batch_at = 0, 0.0

    def note_claim(self, began_at: float) -> None:
        """A claim that was sent at this time of `clock` has been answered."""
        self._claim_seconds = self.clock() - began_at

    def note_delivery(self, began_at: float) -> None:
        """A callback that was called at this time of `clock` has returned."""
        self.delivery_seconds = self.clock() - began_at

    def note_batch(self, size: int) -> None:
        """This many messages are in hand, and their delivery begins."""
        self._batch_size, self._batch_at = size, self.clock()

    def during_last_delivery(self, application: Application, prefetch: int) -> bool:
        """Whether to claim while the last message in hand runs, as it does on the solo pool."""
        return application.runs_in_its_loop and self._pays(self.delivery_seconds * prefetch)

    def in_halves(self, application: Application, prefetch: int) -> bool:
        """Whether to claim half the prefetch while the other half runs."""
        has_enough = application.runs_in_its_loop and (self.has_keys or prefetch >= _LEAST_TO_HALVE)
        if not (self._batch_size and (application.runs_beside_its_loop or has_enough)):
            return False
        return self._pays((self.clock() - self._batch_at) / self._batch_size * prefetch)

    def before_the_answer(self, application: Application) -> bool:
        """Whether to claim again while a claim is under way, since its answer cannot be here yet.

        The second may overtake the first, so this is not for a pool that runs one task at a time.
        """
        return application.runs_several and self.clock() - self._batch_at < self._claim_seconds

    def _pays(self, running_seconds: float) -> bool:
        """Whether a full claim takes longer to run than to fetch, and the fetch still matters."""
        return self._claim_seconds < running_seconds < _NEGLIGIBLE * self._claim_seconds
