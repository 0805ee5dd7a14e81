"""Makes any text fit a column. A database refuses NUL, lone surrogates and long names."""

from __future__ import annotations

import hashlib

LONGEST_NAME = 255


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def storable_name(name: str) -> str:
    """Different names stay different."""
    if len(name) <= LONGEST_NAME and storable(name) == name:
        return name
    return f"{storable(name)[: LONGEST_NAME - 9]}~{digest(name)[:8]}"
