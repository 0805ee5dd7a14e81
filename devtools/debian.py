"""Find a program that conda-forge lacks: on PATH, or else in a Debian package, without root."""

import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

from devtools.programs import SERVERS


def find_debian_program(name: str, *packages: str) -> Path | None:
    """None on a machine without apt. Each of `packages` holds it in some release."""
    if found := shutil.which(name):
        return Path(found)
    if not shutil.which("apt-get"):
        return None
    program = SERVERS / "debian" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    with (program.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            _unpack(program, packages)
    return program


def _unpack(program: Path, packages: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory(dir=program.parent) as directory:
        work = Path(directory)
        # Package lists of its own, since only root may update the machine's.
        (work / "partial").mkdir()
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}", f"-oDir::Cache={work}"]
        said = _run([*apt, "update"], work)
        for package in packages:
            said += _run([*apt, "download", package], work)
            for archive in work.glob(f"{package}_*.deb"):
                said += _run(["dpkg-deb", "--extract", archive.name, "."], work)
            if (unpacked := work / "usr" / "bin" / program.name).exists():
                unpacked.rename(program)
                return
    raise RuntimeError(f"Could not fetch {program.name} with apt. Put it on PATH.\n{said}")


def _run(command: list[str], directory: Path) -> str:
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stderr
