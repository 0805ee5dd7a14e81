"""Upstream tests that cannot pass on `watermarks://`, as "class::test": reason."""

EXCLUDED: dict[str, str] = {}
