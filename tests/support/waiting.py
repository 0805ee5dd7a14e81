import os
import time

PATIENCE = float(os.environ.get("TEST_PATIENCE", 60))


def wait_for(condition, seconds=PATIENCE, describe=None):
    """Return the first true value of `condition()`, or fail at the deadline."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            detail = f": {describe()}" if describe else ""
            raise AssertionError(f"Not true after {seconds} s{detail}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
