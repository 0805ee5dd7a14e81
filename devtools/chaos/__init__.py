"""Runs a shop through every fault at once, and counts what became of its tasks."""
