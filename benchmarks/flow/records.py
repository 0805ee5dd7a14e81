"""What senders and tasks write down. Times are by a clock that all processes share."""

import json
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


def append(directory, record):
    with open(f"{directory}/{type(record).__name__}", "a") as file:
        file.write(json.dumps(record) + "\n")


def read(directory, kind):
    path = Path(directory, kind.__name__)
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [kind(*values) for values in json.loads(f"[{','.join(lines)}]")]
