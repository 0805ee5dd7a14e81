"""Make `.venv` and keep it up to date. Runs before anything is installed: standard library only."""

import fcntl
import hashlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

from devtools import REPOSITORY

VENV = REPOSITORY / ".venv"
PYTHON = VENV / "bin" / "python"
PINS = REPOSITORY / "requirements" / "dev.txt"

_MADE_IN = VENV / "made-in"
_INSTALLED = VENV / "installed"

_PIP_WHEEL = "pip-25.3-py3-none-any.whl"
_PIP_SHA256 = "9655943313a94722b7774661c21049070f6bbb0a1516bf02f7c8d5d9201514cd"


def main() -> None:
    with PINS.open("rb") as pins:
        # The demo and the tests may be started together.
        fcntl.flock(pins, fcntl.LOCK_EX)
        wanted = hashlib.sha256(pins.read() + (REPOSITORY / "pyproject.toml").read_bytes())

        # A virtual environment holds absolute paths, so it does not survive a move.
        if not PYTHON.exists() or _read(_MADE_IN) != str(REPOSITORY):
            _create()
        if _read(_INSTALLED) != wanted.hexdigest():
            print("Installing the pinned packages into .venv", file=sys.stderr)
            _INSTALLED.unlink(missing_ok=True)
            _python("-m", "pip", "install", "--quiet", "-r", PINS, "--editable", REPOSITORY)
            _INSTALLED.write_text(wanted.hexdigest())


def _create() -> None:
    print(f"Making .venv with Python {sys.version.split()[0]}", file=sys.stderr)
    venv.create(VENV, clear=True, symlinks=True)
    if importlib.util.find_spec("ensurepip"):
        _python("-m", "ensurepip", "--default-pip")
    else:
        _fetch_pip()
    _MADE_IN.write_text(str(REPOSITORY))


def _fetch_pip() -> None:
    """Debian and Ubuntu move ensurepip into a package that only root can install."""
    print(f"This Python has no ensurepip: fetching {_PIP_WHEEL}", file=sys.stderr)
    page = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/pip/"
    with urlopen(page, timeout=60) as response:
        link = re.search(rf'href="([^"#]*{re.escape(_PIP_WHEEL)})["#]', response.read().decode())
    if link is None:
        raise OSError(f"the package index does not list {_PIP_WHEEL}")
    with urlopen(urljoin(page, link[1]), timeout=60) as response:
        content = response.read()
    if hashlib.sha256(content).hexdigest() != _PIP_SHA256:
        raise OSError(f"{_PIP_WHEEL} does not have the expected checksum")
    with tempfile.TemporaryDirectory() as directory:
        wheel = Path(directory, _PIP_WHEEL)
        wheel.write_bytes(content)
        # pip runs from inside its own wheel.
        _python(wheel / "pip", "install", "--quiet", "--no-index", wheel)


def _python(*args: str | Path) -> None:
    environment = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_USER": "0"}
    subprocess.run([PYTHON, *args], check=True, stdout=subprocess.DEVNULL, env=environment)


def _read(stamp: Path) -> str | None:
    return stamp.read_text() if stamp.exists() else None


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Could not set up .venv: {error}\nThis step needs the network. Run it again.")
    except KeyboardInterrupt:
        sys.exit(130)
