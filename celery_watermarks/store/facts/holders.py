"""Who holds a lease. Each of a process's claims has a token that starts with the same letters.

A worker reports its name under those letters, so no claim has to carry it.
"""

from __future__ import annotations

import os

_LENGTH = 8
_own = ""


def _choose_own() -> None:
    global _own
    _own = os.urandom(_LENGTH // 2).hex()


_choose_own()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_choose_own)


def own() -> str:
    return _own


def new_token() -> str:
    return _own + os.urandom(4).hex()


def holder_of(token: str) -> str:
    return token[:_LENGTH]
