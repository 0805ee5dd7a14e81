"""Says which letters a job is for, how it sends them, and what came of it."""

from __future__ import annotations

from typing import Any

from django.template.defaultfilters import date
from django.utils import timezone

from celery_watermarks import dead_letters
from django_celery_watermarks.letters import rows
from django_celery_watermarks.letters.criteria import NAMES
from django_celery_watermarks.letters.models import LetterJob


def counted(count: int) -> str:
    return f"{count:,} dead letter{'s' * (count != 1)}"


def which(criteria: dict[str, Any]) -> str:
    """From the JSON of a `Criteria`, of this release or an earlier one."""
    if "pks" in criteria:
        return "Those that were selected" if len(criteria["pks"]) > 1 else "The one selected"
    conditions = [
        f"{name} {criteria[name]!r}" if criteria[name] else f"no {name}"
        for name in NAMES
        if name in criteria
    ]
    if text := criteria.get("text") or criteria.get("search"):
        conditions.append(f"the words {text!r}")
    times = [f"{end} {_time(criteria[end])}" for end in ("since", "until") if end in criteria]
    clauses = [f"with {', '.join(conditions)}"] * bool(conditions)
    clauses += [f"buried {' and '.join(times)}"] * bool(times)
    return f"All {', '.join(clauses)}" if clauses else "All dead letters"


def _time(seconds: float) -> str:
    moment = rows.moment(seconds)
    return date(timezone.localtime(moment) if moment.tzinfo else moment, "Y-m-d H:i:s T")


def how(job: LetterJob) -> str:
    """Empty for a discard, and for a replay with no options."""
    options = [f"to queue {job.to!r}"] * bool(job.to)
    if job.rate:
        options.append(f"no faster than {_rate(job.rate)}")
    options += ["waiting for room"] * job.wait + ["past the hard mark"] * job.force
    return ", ".join(options)


def _rate(a_second: float) -> str:
    if a_second >= 1:
        return f"{a_second:.4g} a second"
    return (
        f"{a_second * 60:.4g} a minute" if a_second * 60 >= 1 else f"{a_second * 3600:.4g} an hour"
    )


def order(job: LetterJob) -> str:
    manner = f", {how(job)}" if how(job) else ""
    return f"Ordered a {job.action} of {counted(job.total)}{manner}. {which(job.criteria)}."


def left(job: LetterJob) -> list[tuple[str, int, str]]:
    """A heading, a count and a cause for each lot of letters that the job did not finish with."""
    return [
        ("In doubt" if why == dead_letters.IN_DOUBT else "Did not go", count, why.rstrip("."))
        for why, count in job.left.items()
    ]


def outcome(job: LetterJob) -> str:
    lines = [f"{job.action.title()}ed {job.done:,} of {counted(job.total)}."]
    lines += [f"{count:,} {heading.lower()}: {why}." for heading, count, why in left(job)]
    return " ".join(lines)
