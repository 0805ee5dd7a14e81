"""Benchmarks of tenants, wait marks, throttles and ordering keys, each with a target."""
