"""Every key and channel of the store. All start with `<global_keyprefix>watermarks:`.

`{catalog}`           hash: `format`, `epoch`, `revision`, `spread`, `pattern:<glob>`,
                      `declared:<queue>`, `override:<glob>` and `paused:<task>`. Every format keeps
                      this key and its `format` field.
`v1:{catalog}:changes` list: the last changes that starting processes made to stored limits
`v1:{catalog}:overridden`  list: the last overrides that were set or ended, for queues' histories
`v1:{catalog}:queues` set: the names of the durable queues
`v1:{catalog}:reviews` sorted set: queue -> when to ask whether it can be retired
`v1:{catalog}:named`, `named_mailboxes`  sorted sets: those that have metrics of their own -> when
                      that place is free again
`v1:{catalog}:tallies` hash: series -> the counters of its queues that are gone
`v1:{catalog}:tallied` sorted set: the lives that were just added to `tallies` -> when
`v1:{catalog}:revoked` sorted set: task id -> when it was revoked
`v1:{catalog}:revoked_fresh`  sorted set: those not yet looked for among the scheduled messages
`v1:{catalog}:turn:<chore>`  string with a TTL: a worker is doing that chore, or just has
`v1:exchange:<name>`  hash: `type`, and a field for each binding of a durable queue
`v1:exchange::all`    set: the exchanges that bind a queue of another name (see exchanges.py)
`v1:{keys}:tasks`     hash: idempotency key -> the first task's id
`v1:{keys}:expiry`    sorted set: idempotency key -> when it is free again
`v1:waiters:<worker>` sorted set with a TTL: its tasks that wait for room -> when each last said so
`v1:stalled:<queue>`  hash with a TTL: its workers whose slots all hold waiters (see waiters.py)

A queue's keys are `v1:{q:<name>}:<part>`, so they share a hash tag:

`meta`        hash: its limits, bytes, episode, counters, rates (see lua/include/ingress.lua) and
              `adopted:<source>` for a migration. Also the channel that wakes consumers.
`messages`    hash: id -> message, for every message that is not yet acknowledged
`ready`       sorted set: id -> place, for the plain messages that `drop-head` may drop
`exempt`      sorted set: id -> place, for the other plain ones (see lua/include/plain_ready.lua)
`leased`      sorted set: id -> when its lease lapses (see lua/include/lease.lua)
`scheduled`   sorted set: id -> when it is due
`deliveries`  hash: id -> place, starts and token (see lua/include/delivery.lua)
`by_task`     hash: task id -> id, for scheduled messages
`expiring`    sorted set: id -> its `expires`, for those that have one
`parked`      sorted set: scheduled tasks that a worker did not know (see lua/include/parking.lua)
`periodic`    hash: a beat entry -> the id of its last run
`recent`      sorted set: ids that have left the queue -> when to forget them
`relayed`     sorted set: the same for outbox rows, which are remembered longer
`revoked`     sorted set: task id -> when it was revoked, as format 1 stored it
`dead`        sorted set: the order in which dead letters are listed and trimmed
`letters`     hash: id -> dead letter
`texts`       hash: digest -> a traceback or a long detail that letters share, and its uses
`untold`      sorted set: dead letters whose waiters must be told -> when to try
`replaying`   hash: dead letter -> the queue that a replay has begun to send it to
`remains`     hash: what was `meta`, from the queue's deletion until its counters are in `tallies`
`key_tasks`, `key_expiry`  on Cluster, the queue's own idempotency keys

What an operator asks in an incident is in these (see lua/include/facts/):

`history`     hash: its minutes, its hours and its past episodes (points.lua)
`runs`        hash: each task's waits, run times and failures (runs.lua)
`holders`     hash: each worker's name, and which leases it has started (lua/facts/report.lua)

Messages under flow control are in `messages` too, and otherwise in these (see lua/include/flow/):

`flow`            hash: a record for each such message, tenant, gate and key (records.lua)
`lines`           sorted set: the ready and the blocked ones, and tenants' turns (lines.lua)
`flow_leased`, `flow_scheduled`  sorted sets: as `leased` and `scheduled`
`tenants`         sorted set: tenant -> how many messages it has
`throttles`       hash: each throttle's numbers and override (gates.lua)
`openings`        sorted set: gate -> when to look at it (gates.lua)

A mailbox is the queue `mailbox:<name>`. Beside `meta` and the keys of dead letters it has:

`log`            stream: the envelopes that are not yet acknowledged; an entry's id is its cursor
`memory`         hash: idempotency keys, callers who wait for a reply, and recorded replies
`memory_expiry`  sorted set: a field of `memory` -> when to forget it

No key of a durable queue has a TTL, since `volatile-lru` would evict it.
"""

from __future__ import annotations

from functools import lru_cache
from urllib.parse import quote, unquote

from celery_watermarks.limits import MAILBOX_PREFIX

FORMAT = 1

# A score of `dead` is a lane and a tick, as in lua/include/clock.lua.
LANE = 2**49
TICKS_PER_SECOND = 100_000

QUEUE_PARTS = (
    "meta",
    "messages",
    "ready",
    "exempt",
    "leased",
    "scheduled",
    "deliveries",
    "by_task",
    "flow",
    "lines",
    "flow_leased",
    "flow_scheduled",
    "tenants",
    "throttles",
    "openings",
    "expiring",
    "parked",
    "periodic",
    "recent",
    "relayed",
    "revoked",
    "dead",
    "letters",
    "texts",
    "untold",
    "replaying",
    "remains",
    "history",
    "runs",
    "holders",
    "key_tasks",
    "key_expiry",
    "log",
    "memory",
    "memory_expiry",
)


def escape(name: str) -> str:
    """One-to-one, and free of braces, colons, slashes and glob characters."""
    return quote(name, safe="@", errors="surrogatepass")


def unescape(escaped: bytes) -> str:
    return unquote(escaped.decode(), errors="surrogatepass")


@lru_cache(maxsize=4096)
def _queue_keys(root: str, queue: str, parts: tuple[str, ...]) -> tuple[bytes, ...]:
    start = f"{root}{{q:{escape(queue)}}}:"
    return tuple((start + part).encode() for part in parts)


class Keys:
    def __init__(self, prefix: str, db: int) -> None:
        self._root = f"{prefix}watermarks:v{FORMAT}:"
        self.catalog = f"{prefix}watermarks:{{catalog}}"
        self.registry = f"{self._root}{{catalog}}:queues"
        self.changes = f"{self._root}{{catalog}}:changes"
        self.overridden = f"{self._root}{{catalog}}:overridden"
        self.reviews = f"{self._root}{{catalog}}:reviews"
        self.tallies = f"{self._root}{{catalog}}:tallies"
        self.tallied = f"{self._root}{{catalog}}:tallied"
        self.revoked = f"{self._root}{{catalog}}:revoked"
        self.revoked_fresh = f"{self._root}{{catalog}}:revoked_fresh"
        self.idempotency = (f"{self._root}{{keys}}:tasks", f"{self._root}{{keys}}:expiry")
        # Redis shares channels between its databases.
        self._topics = f"{self._root}fanout:{db}:"
        self._presence = f"{self._root}consumers:{db}:"

    def of_queue(self, queue: str, parts: tuple[str, ...]) -> tuple[bytes, ...]:
        return _queue_keys(self._root, queue, parts)

    def part(self, queue: str, part: str) -> bytes:
        return _queue_keys(self._root, queue, (part,))[0]

    def named(self, queue: str) -> str:
        """Mailboxes come and go, and must not crowd queues out of the metrics."""
        return f"{self._root}{{catalog}}:named{'_mailboxes' * queue.startswith(MAILBOX_PREFIX)}"

    def turn(self, chore: str) -> str:
        return f"{self._root}{{catalog}}:turn:{chore}"

    def presence(self, queue: str) -> bytes:
        """A silent channel, to which a queue's consumers subscribe so that they can be counted."""
        return f"{self._presence}{escape(queue)}".encode()

    def worker_channel(self, worker: str) -> bytes:
        """On which a worker hears that one of its child processes waits for room."""
        return f"{self._presence}worker:{escape(worker)}".encode()

    def waiters(self, worker: str) -> str:
        return f"{self._root}waiters:{escape(worker)}"

    def stalled(self, queue: str) -> str:
        return f"{self._root}stalled:{escape(queue)}"

    def exchange(self, name: str) -> str:
        return f"{self._root}exchange:{escape(name)}"

    def topic(self, exchange: str, routing_key: str) -> str:
        return f"{self._topics}{escape(exchange)}/{escape(routing_key)}"

    def topics_starting(self, exchange: str, start: str) -> bytes:
        """A PSUBSCRIBE pattern for an exchange's routing keys that have this start."""
        literal = self.topic(exchange, start)
        return ("".join("\\" + c if c in "*?[]\\" else c for c in literal) + "*").encode()

    @staticmethod
    def routing_key_of(topic: bytes) -> str:
        return unescape(topic.rpartition(b"/")[2])
