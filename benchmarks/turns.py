"""Lets the peers take short turns, so that a change in the machine's speed reaches all alike."""

import os
import signal
import time
from collections import Counter

# Each turn's start is left out: the process is waking, and the last peer's broker is settling.
_SETTLING_SECONDS = 0.02


def drain_rates(trials, workers, seconds):
    """Tasks a second by peer. The workers are stopped, and their stamps are task numbers."""
    tasks, spent = Counter(), Counter()
    while not any("last" in trial.stamps() for trial in trials):
        for trial, worker in zip(trials, workers, strict=True):
            os.killpg(worker.pid, signal.SIGCONT)
            began = time.monotonic() + _SETTLING_SECONDS
            time.sleep(_SETTLING_SECONDS + seconds)
            os.killpg(worker.pid, signal.SIGSTOP)
            stamps = trial.stamps().items()
            run = [(at, int(label)) for label, at in stamps if at > began and label.isdigit()]
            if run:
                (first_at, first), (last_at, last) = min(run), max(run)
                tasks[trial.peer] += last - first
                spent[trial.peer] += last_at - first_at
    return {peer: tasks[peer] / spent[peer] for peer in tasks if spent[peer]}


def sending_rates(senders, count, turns):
    """Sends a second by name. Each sender takes a count, and gives the seconds that it took."""
    spent = Counter()
    for send in senders.values():
        send(1000)
    for _ in range(turns):
        for name, send in senders.items():
            time.sleep(_SETTLING_SECONDS)
            spent[name] += send(count)
    return {name: count * turns / seconds for name, seconds in spent.items()}
