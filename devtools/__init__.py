"""Throwaway servers, the test runner, the demo, the chaos run and upstream's tests. Not shipped."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
