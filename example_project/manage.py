#!/usr/bin/env python
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # This folder is the package itself, and its celery.py would hide Celery.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "example_project.settings")

    from django.core.management import execute_from_command_line

    execute_from_command_line()
