"""Fetch a project's tests from the source distribution of its installed version."""

import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from devtools import REPOSITORY

SOURCES = REPOSITORY / ".tox" / "upstream-sources"

# The package itself stays behind: it would shadow the installed one.
_WANTED = ("t", "pyproject.toml", "setup.cfg")


def fetch_tests(project: str) -> Path:
    """Return a directory that holds the project's `t` package and its pytest configuration."""
    installed = version(project)
    directory = SOURCES / f"{project}-{installed}"
    if directory.exists():
        return directory

    print(f"Fetching the source distribution of {project} {installed}", flush=True)
    SOURCES.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SOURCES) as scratch:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        download += ["--no-binary", project, "--dest", scratch, f"{project}=={installed}"]
        subprocess.run(download, check=True)
        [archive] = Path(scratch).glob("*.tar.gz")
        with tarfile.open(archive) as tar:
            members = [member for member in tar if _is_wanted(member)]
            tar.extractall(scratch, members, filter="data")
        Path(scratch, directory.name).rename(directory)
    return directory


def _is_wanted(member: tarfile.TarInfo) -> bool:
    below_root = Path(member.name).parts[1:]
    return bool(below_root) and below_root[0] in _WANTED
