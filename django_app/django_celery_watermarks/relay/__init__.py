"""Moves committed outbox rows to the broker, and prunes the old ones.

`batches` takes one step, `service` repeats it, and `embedding` runs that inside a worker.
"""
