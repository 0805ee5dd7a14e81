"""What senders and tasks write down. Times are by a clock that all processes share."""

import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Send(NamedTuple):
    number: int
    at: float
    tenant: str | None
    is_accepted: bool


class Run(NamedTuple):
    number: int
    started: float
    ended: float


@cache
def _descriptor(directory, kind):
    return os.open(Path(directory, kind.__name__), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def append(directory, record):
    os.write(_descriptor(directory, type(record)), f"{json.dumps(record)}\n".encode())


def read(directory, kind):
    path = Path(directory, kind.__name__)
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [kind(*values) for values in json.loads(f"[{','.join(lines)}]")]
