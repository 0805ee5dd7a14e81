"""Tools for working on the project. Nothing here is shipped."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
