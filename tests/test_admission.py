"""One table of cases, for the admission in Lua and for the one in Python."""

import pytest

from celery_watermarks import QueueSaturated
from celery_watermarks.admission import Holding, Load, passed_limit
from celery_watermarks.limits import parse_limits
from celery_watermarks.records import Admission, Flow, Outgoing

SIZE = 100
COUNTED = {"soft": 4, "hard": 6, "ceiling": 9}
WEIGHED = {"hard_bytes": 6 * SIZE, "ceiling_bytes": 9 * SIZE}

# The marks, the messages held, who sends how many, and the limit met with whether it can ever fit.
CASES = [
    ({}, 20, "ordinary", 1, None),
    (COUNTED, 5, "ordinary", 1, None),
    (COUNTED, 6, "ordinary", 1, ("hard", 6, True)),
    ({"hard": 0}, 0, "ordinary", 1, ("hard", 0, True)),
    (WEIGHED, 5, "ordinary", 1, None),
    (WEIGHED, 6, "ordinary", 1, ("hard_bytes", 600, True)),
    ({"hard_bytes": SIZE - 1}, 0, "ordinary", 1, ("hard_bytes", 99, False)),
    (COUNTED, 8, "body", 1, None),
    (COUNTED, 9, "body", 1, ("ceiling", 9, True)),
    (WEIGHED, 9, "body", 1, ("ceiling_bytes", 900, True)),
    (COUNTED, 5, "group", 4, None),
    (COUNTED, 5, "group", 5, ("ceiling", 9, True)),
    (COUNTED, 6, "group", 2, ("hard", 6, True)),
    (COUNTED, 6, "group", 10, ("ceiling", 9, False)),
    (WEIGHED, 5, "group", 4, None),
    (WEIGHED, 6, "group", 2, ("hard_bytes", 600, True)),
    (COUNTED, 2, "paced", 1, None),
    (COUNTED, 3, "paced", 1, ("soft", 4, True)),
    (COUNTED, 1, "paced", 3, ("soft", 4, True)),
    (COUNTED, 0, "paced", 8, None),
    (COUNTED, 1, "paced", 10, ("ceiling", 9, False)),
    ({"hard": 5}, 1, "paced", 1, None),
    ({"hard": 5}, 2, "paced", 1, ("soft", 3, True)),
    ({"hard": 0}, 0, "paced", 1, ("hard", 0, True)),
    (WEIGHED, 2, "paced", 1, None),
    (WEIGHED, 3, "paced", 1, ("hard_bytes", 600, True)),
    *((COUNTED, 20, exempt, 1, None) for exempt in ("continuation", "control", "outbox")),
]
SHARED = {"soft": 21, "hard": 50}
# The same, with what is held as (tenant, how it got in, messages), and the sender's tenant.
TENANTS = [
    (SHARED, [("a", "ordinary", 39)], "a", "ordinary", 1, None),
    (SHARED, [("a", "ordinary", 40)], "a", "ordinary", 1, ("tenant", 40, True)),
    (SHARED, [("a", "ordinary", 40)], "b", "ordinary", 1, None),
    (
        SHARED,
        [("a", "ordinary", 40), ("b", "ordinary", 8)],
        "b",
        "ordinary",
        1,
        ("tenant", 8, True),
    ),
    (SHARED, [("a", "ordinary", 40), ("", "ordinary", 9)], "b", "ordinary", 1, None),
    (SHARED, [("a", "ordinary", 40), ("", "ordinary", 9)], "", "ordinary", 1, None),
    (SHARED, [("a", "ordinary", 40), ("", "ordinary", 10)], "b", "ordinary", 1, ("hard", 50, True)),
    # What is held beyond a share through an exemption counts against its holder alone.
    (SHARED, [("a", "outbox", 300)], "a", "ordinary", 1, ("tenant", 300, True)),
    (SHARED, [("a", "outbox", 300)], "b", "ordinary", 1, None),
    (SHARED, [("a", "outbox", 300)], "b", "body", 1, None),
    (SHARED, [("a", "control", 300)], "", "ordinary", 1, None),
    (SHARED, [("a", "ordinary", 40), ("a", "continuation", 99)], "", "group", 20, None),
    (SHARED, [(name, "outbox", 60) for name in "acdefghi"], "b", "ordinary", 1, None),
    (SHARED, [(f"t{n}", "outbox", 1) for n in range(50)], "b", "ordinary", 1, ("hard", 50, True)),
    (SHARED, [("", "outbox", 300)], "b", "ordinary", 1, ("hard", 50, True)),
    # The ceiling is shared too.
    (SHARED, [("a", "body", 79)], "a", "body", 1, None),
    (SHARED, [("a", "body", 80)], "a", "body", 1, ("tenant", 80, True)),
    (SHARED, [("a", "body", 80)], "b", "ordinary", 1, None),
    (SHARED, [("a", "body", 80), ("", "body", 20)], "b", "ordinary", 1, ("ceiling", 100, True)),
    (SHARED, [], "a", "group", 80, None),
    (SHARED, [], "a", "group", 81, ("tenant", 100, False)),
    (SHARED, [("a", "ordinary", 40)], "a", "group", 2, ("tenant", 40, True)),
    (
        {"hard_bytes": 50 * SIZE},
        [("a", "ordinary", 40)],
        "a",
        "ordinary",
        1,
        ("tenant", 4000, True),
    ),
    ({"hard_bytes": 50 * SIZE}, [("a", "outbox", 300)], "b", "ordinary", 1, None),
    # So is the pace.
    (SHARED, [("a", "ordinary", 15)], "a", "paced", 1, None),
    (SHARED, [("a", "ordinary", 16)], "a", "paced", 1, ("tenant", 16, True)),
    (SHARED, [("a", "ordinary", 40)], "b", "paced", 5, None),
    (SHARED, [("a", "outbox", 300)], "", "paced", 1, None),
    (SHARED, [(f"t{n}", "ordinary", 1) for n in range(20)], "b", "paced", 1, ("soft", 21, True)),
    ({"soft": 2}, [("a", "outbox", 300)], "b", "paced", 1, None),
    ({"tenant_hard": 6}, [("a", "ordinary", 5)], "a", "ordinary", 1, None),
    ({"tenant_hard": 6}, [("a", "ordinary", 6)], "a", "ordinary", 1, ("tenant", 6, True)),
    ({"tenant_hard": 6}, [("a", "ordinary", 6)], "a", "body", 1, None),
    ({"tenant_hard": 6}, [("a", "body", 12)], "a", "body", 1, ("tenant", 12, True)),
    ({"tenant_hard": 6}, [("a", "ordinary", 3)], "a", "paced", 1, ("tenant", 3, True)),
    ({"tenant_hard": 6}, [("", "ordinary", 30)], "", "ordinary", 1, None),
]
with_cases = pytest.mark.parametrize(
    ("marks", "held", "tenant", "admission", "count", "expected"),
    [(marks, [("", "continuation", held)], "", *rest) for marks, held, *rest in CASES] + TENANTS,
)


@with_cases
def test_in_python(marks, held, tenant, admission, count, expected):
    def load(whose, *admissions):
        rows = [row for row in held if whose in (None, row[0])]
        messages = sum(n for _, how, n in rows if how in admissions or not admissions)
        return Load(messages, messages * SIZE)

    exempt = ("continuation", "control", "outbox")
    holdings = {
        name: Holding(load(name), load(name, *exempt), load(name, "body"))
        for name, _, _ in held
        if name
    }
    limits, send = parse_limits("marks", marks).with_ceilings(), Load(count, count * SIZE)

    assert (
        passed_limit(limits, Admission(admission), load(None), send, tenant, holdings) == expected
    )


@with_cases
def test_in_lua(connect, marks, held, tenant, admission, count, expected):
    publishing = connect(watermarks={"q": marks}).transport.link.store.publishing

    def send(name, tenant, admission, count, **options):
        # A stored message has one byte before its envelope.
        envelope, flow = b"x" * (SIZE - 1), Flow(tenant) if tenant else None
        messages = [
            Outgoing("q", f"{name}.{n}", "", envelope, Admission(admission), flow=flow)
            for n in range(count)
        ]
        if messages:
            publishing.publish(messages, **options)

    for number, row in enumerate(held):
        send(number, *row, admitted=True)
    try:
        send("new", tenant, admission, count, group=count > 1)
        passed = None
    except QueueSaturated as refusal:
        passed = (refusal.reason, refusal.limit, refusal.can_fit, refusal.tenant)

    assert passed == (expected and (*expected, tenant or None))
