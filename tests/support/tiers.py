"""Which run a test belongs to: `tox -e long`, the default one, or `--quick` too."""

import functools
import inspect
from pathlib import Path
from types import CodeType

import pytest

from devtools import REPOSITORY
from tests.support.project import Project

# Code that uses one of these names starts a Python, or waits for an election or a timeout.
_SLOW_NAMES = frozenset(
    """Cluster Process Proxy SentinelGroup celery executable freeze multiprocessing popen
    run_python spawn start_celery subprocess supervise wait_for_log worker""".split()
)


def usually(*usual, of):
    """All the parameters in `of`, for `parametrize`. Those that are not `usual` are `long`."""
    assert all(value in of for value in usual)
    return [value if value in usual else long(value) for value in of]


def long(value):
    """One parameter, or a tuple of them, that only `tox -e long` runs."""
    return pytest.param(*(value if isinstance(value, tuple) else [value]), marks=pytest.mark.long)


def is_quick(item):
    """Whether neither the test, nor its fixtures, nor their helpers name anything slow."""
    if item.get_closest_marker("heavy"):
        return False
    fixtures = (found[-1].func for found in item._fixtureinfo.name2fixturedefs.values())
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return not any(map(_is_slow, _definitions([item.function, *fixtures, *parameters])))


def _definitions(values):
    """The functions and classes among them. Every project could start a worker; few do."""
    found = (one for one in values if inspect.isfunction(one) or inspect.isclass(one))
    return [one for one in found if one is not Project]


@functools.cache
def _is_slow(definition):
    seen, waiting = set(), [definition]
    while waiting:
        if (found := waiting.pop()) in seen:
            continue
        seen.add(found)
        names, scope = [], {}
        if inspect.isclass(found):
            names = [found.__name__]
            waiting += _definitions(vars(found).values())
        elif Path(found.__code__.co_filename).is_relative_to(REPOSITORY / "tests"):
            names, scope = list(_names_in(found.__code__)), found.__globals__
        elif hasattr(found, "__wrapped__"):
            waiting += _definitions([found.__wrapped__])
        if _SLOW_NAMES.intersection(names):
            return True
        waiting += _definitions(map(scope.get, names))
    return False


def _names_in(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
