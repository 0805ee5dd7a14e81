"""The module that `celery -A` loads in the demo's workers."""

from devtools.demo import shop

app = shop.set_up()
