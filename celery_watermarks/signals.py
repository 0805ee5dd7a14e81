"""Signals. Each is sent once for the whole fleet, in the process that caused it.

The sender is the queue's name. Receivers get `queue`, `depth` and `mark`.
"""

from celery.utils.dispatch import Signal

episode_opened = Signal(name="episode_opened", providing_args={"queue", "depth", "mark"})
episode_closed = Signal(name="episode_closed", providing_args={"queue", "depth", "mark"})
