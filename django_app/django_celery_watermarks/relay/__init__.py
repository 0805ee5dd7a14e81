"""Moves committed outbox rows to the broker."""
