"""Counts the leases that each key of the throttle held at once, from Redis's append-only file.

That file has every write of every script, in order. So the count misses no instant, and owes
nothing to the transport's own counters.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import hiredis

from devtools.chaos.ledger import tag_in
from devtools.chaos.settings import SLOTS_PER_KEY

_PATTERN = "*.incr.aof"


class LeaseHistory:
    def __init__(self, redis_directory: Path, directory: Path) -> None:
        self._source = redis_directory / "appendonlydir"
        self._directory = directory
        directory.mkdir()

    def keep_files(self) -> None:
        """Redis deletes a file once it has rewritten it. A hard link keeps it."""
        for path in self._source.glob(_PATTERN):
            with suppress(FileExistsError, FileNotFoundError):
                os.link(path, self._directory / path.name)

    def count(self) -> tuple[int, list[str]]:
        """How many leases throttled tasks had, and the tasks that got one too many."""
        self.keep_files()
        names: dict[bytes, str] = {}
        holders: dict[str | None, set[bytes]] = defaultdict(set)
        granted, excess = 0, []
        for transaction in self._transactions():
            new = []
            for command, key, *arguments in transaction:
                if key.endswith(b":messages") and command in (b"HSET", b"HSETNX"):
                    for id, stored in zip(arguments[::2], arguments[1::2], strict=True):
                        if tag_in(name := stored[1 : 1 + stored[0]].decode(), "slot"):
                            names[id] = name
                elif key.endswith(b"leased") and arguments[:1] != [b"XX"]:
                    for id in filter(names.__contains__, arguments):
                        held = holders[tag_in(names[id], "slot")]
                        if command == b"ZADD":
                            held.add(id)
                            new.append((names[id], held))
                        elif command == b"ZREM":
                            held.discard(id)
            granted += len(new)
            excess += [name for name, held in new if len(held) > SLOTS_PER_KEY]
        return granted, excess

    def _transactions(self) -> Iterator[list[list[bytes]]]:
        """The writes of each script."""
        paths = {int(path.name.split(".")[2]): path for path in self._directory.glob(_PATTERN)}
        if sorted(paths) != list(range(1, len(paths) + 1)):
            raise RuntimeError(f"Some of the append-only files are missing: {sorted(paths)}")
        for _, path in sorted(paths.items()):
            reader, writes, is_open = hiredis.Reader(), [], False
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    reader.feed(chunk)
                    while words := reader.gets():
                        if len(words) > 1:
                            writes.append(words)
                        else:
                            is_open = words == [b"MULTI"]
                        if not is_open:
                            yield writes
                            writes = []
