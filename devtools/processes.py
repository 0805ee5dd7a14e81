"""Child processes that never outlive the process that started them.

Each child leads its own process group, so ending it ends its own children too (a prefork pool,
say). Beside it runs a watchdog that blocks on a pipe from this process. However this process
dies, SIGKILL included, the kernel closes the pipe and the watchdog kills the group. Linux's
PR_SET_PDEATHSIG would not do: it reaches one process, and fires when the starting *thread* ends.
"""

import atexit
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

_WATCHDOG = 'read group && { read _; kill -s KILL -- "-$group"; }'

_watchdogs: dict[subprocess.Popen[Any], subprocess.Popen[bytes]] = {}


def spawn(args: Sequence[str | os.PathLike[str]], **popen_kwargs: Any) -> subprocess.Popen[Any]:
    """Start a child whose process group is killed by `end`, or else when this process ends."""
    # A session of its own keeps the terminal's Ctrl-C and hang-up away from the watchdog.
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert watchdog.stdin is not None
    popen_kwargs.setdefault("stdin", subprocess.DEVNULL)
    try:
        process = subprocess.Popen(args, start_new_session=True, **popen_kwargs)
    except BaseException:
        _dismiss(watchdog)
        raise
    watchdog.stdin.write(b"%d\n" % process.pid)
    _watchdogs[process] = watchdog
    return process


def end(process: subprocess.Popen[Any]) -> None:
    """SIGKILL the group of a child from `spawn`, and reap the child. Safe to repeat."""
    watchdog = _watchdogs.get(process)
    if watchdog is None:
        return
    # macOS answers EPERM for a group in which only zombies are left.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    _watchdogs.pop(process, None)
    _dismiss(watchdog)
    process.wait()


def unwind_on_termination() -> None:
    """Make SIGTERM and SIGHUP run `finally` blocks, as Ctrl-C does, so temporary files go too."""

    def unwind(number: int, frame: FrameType | None) -> None:
        sys.exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        # `nohup` asks for a signal to be ignored; that stands.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, unwind)


def _dismiss(watchdog: subprocess.Popen[bytes]) -> None:
    watchdog.kill()
    watchdog.wait()
    assert watchdog.stdin is not None
    watchdog.stdin.close()


def _end_all() -> None:
    for process in reversed(list(_watchdogs)):
        end(process)


def _disown_all() -> None:
    """A fork must neither hold the pipes open nor end its parent's children when it exits."""
    for watchdog in _watchdogs.values():
        assert watchdog.stdin is not None
        watchdog.stdin.close()
    _watchdogs.clear()


atexit.register(_end_all)
os.register_at_fork(after_in_child=_disown_all)
