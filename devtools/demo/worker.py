"""The module that `celery -A` loads in the demo's workers."""

import os

from devtools.demo.shop import app, configure

__all__ = ["app"]

configure(int(os.environ["DEMO_REDIS_PORT"]))
