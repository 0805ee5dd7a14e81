"""`publish_one.lua` and `publish_for_tenant.lua` are twins of `publish.lua`, and must act alike."""

import msgpack
import pytest

from celery_watermarks import QueueSaturated
from celery_watermarks.records import Admission, Flow, Outgoing
from celery_watermarks.store.peeking import held_in

FIELDS = ("bytes", "awake", "front", "episode", "count:accepted", "count:refused")


@pytest.mark.parametrize("flow", [None, Flow("acme")], ids=["plain", "tenant"])
@pytest.mark.parametrize("admission", [Admission.ORDINARY, Admission.BODY, Admission.CONTINUATION])
@pytest.mark.parametrize(
    "marks",
    [
        {"soft": 5, "hard": 10, "ceiling": 15},
        {"hard_bytes": 100, "ceiling_bytes": 150},
        {"tenant_hard": 9},
    ],
    ids=["counted", "weighed", "capped"],
)
def test_it_stores_and_refuses_as_the_general_script_does(
    make_store, client, monkeypatch, admission, marks, flow
):
    store, scripts_run = make_store(watermarks={"*": marks}), []
    run = store.session.server.run

    def noting_run(call):
        scripts_run.append(call.script and call.script.name)
        return run(call)

    monkeypatch.setattr(store.session.server, "run", noting_run)

    def records(queue):
        """Those of flow control, less what tells the time."""
        flow, lines, meta = store.keys.of_queue(queue, ("flow", "lines", "meta"))
        found = {field: msgpack.unpackb(packed) for field, packed in client.hgetall(flow).items()}
        for record in found.values():
            record.pop("place", None)
            record.pop("ready_at", None)
            record.setdefault("delivered", False)
            record["turn"] = record.get("turn", "")[:19]
        return found, client.zcard(lines), (client.hget(meta, "flow") or b"")[:48]

    def send_all(queue, **options):
        steps = []
        scripts_run.clear()
        # Ids come twice, as after a lost reply.
        for n in sorted([*range(25), 3, 8]):
            message = Outgoing(queue, f"m{n}", "", b"x" * 9, admission, lane=1 + n % 3, flow=flow)
            try:
                outcome = store.publishing.publish([message], **options)
            except QueueSaturated as refusal:
                outcome = (refusal.reason, refusal.depth, refusal.limit, refusal.can_fit)
            meta, *sets = store.keys.of_queue(queue, ("meta", "ready", "exempt"))
            [status] = store.queues.describe([queue], None)
            ready = [held.id for held in held_in(store.session, queue, "ready", 0)]
            counted = client.hmget(meta, *FIELDS, "count:exempt:continuation")
            sorted_sets = [client.zrange(key, 0, -1) for key in sets]
            steps.append(
                (
                    outcome,
                    counted,
                    sorted_sets,
                    ready,
                    status.tenants,
                    status.counters,
                    records(queue),
                )
            )
        return steps, scripts_run.count("publish")

    # `frees_memory` matters only at `maxmemory`, and only the general script takes it.
    (short, few), (general, many) = send_all("short"), send_all("general", frees_memory=True)

    assert short == general
    assert few <= many - 6
