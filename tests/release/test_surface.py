import subprocess
import sys

from devtools import REPOSITORY
from tests.release import surface


def test_nothing_public_has_gone_and_nothing_is_unrecorded():
    command = [sys.executable, "-m", surface.__name__, "--print"]
    current = set(subprocess.check_output(command, cwd=REPOSITORY, text=True).splitlines())
    recorded = set(surface.RECORD.read_text().splitlines())

    assert sorted(recorded - current) == [], "Users' programs may rely on these."
    assert sorted(current - recorded) == [], "Run `python -m tests.release.surface`."
