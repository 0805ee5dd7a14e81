import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_watermarks.limits import Limits, parse_limits, resolve


@given(st.integers(1, 10**9), st.integers(0, 10**9), st.booleans())
def test_limits_survive_their_stored_form(soft, more, enforce):
    limits = parse_limits("limits", {"soft": soft, "hard": str(soft + more), "enforce": enforce})

    assert Limits.from_json(limits.to_json()) == Limits(soft, soft + more, enforce=enforce)


PATTERNS = {
    "*": Limits(soft=1, hard=10),
    "mail*": Limits(hard=20),
    "mail.*.eu": Limits(hard=30),
    "mail.bulk.eu": Limits(soft=4),
    "mailbox:pay*": Limits(hard=50),
}


@pytest.mark.parametrize(
    ("queue", "soft", "hard", "ceiling"),
    [
        ("other", 1, 10, 20),
        ("mail.us", None, 20, 40),
        ("mail.vip.eu", None, 30, 60),
        ("mail.bulk.eu", 4, None, None),
        ("mailbox:orders", None, None, None),
        ("mailbox:payments", None, 50, 100),
    ],
)
def test_one_pattern_applies_whole(queue, soft, hard, ceiling):
    limits = resolve(queue, PATTERNS)

    assert (limits.soft, limits.hard, limits.ceiling) == (soft, hard, ceiling)
