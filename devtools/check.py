"""What `scripts/test` runs: the linters and then the tests, or only pytest if given arguments."""

import os
import subprocess
import sys
from pathlib import Path

from devtools.environment import forget_inherited_settings
from devtools.servers import redis_program

TOOLS = Path(sys.executable).parent
LINTERS = (
    ("ruff", "check"),
    ("ruff", "format", "--check"),
    ("mypy", "--strict"),
    ("lint-imports",),
)


def lint() -> None:
    """Run every linter, so that one run shows all complaints, and exit if any had one."""
    failed = []
    for tool, *args in LINTERS:
        command = " ".join([tool, *args])
        print(f"$ {command}", flush=True)
        if subprocess.run([TOOLS / tool, *args]).returncode != 0:
            failed.append(command)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def main(pytest_args: list[str]) -> None:
    forget_inherited_settings()
    if not pytest_args:
        lint()
        pytest_args = ["-n", "3"]
    # pytest would capture the notice of a download, and count its time against a test.
    redis_program()
    print("$ pytest", *pytest_args, flush=True)
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *pytest_args])


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
