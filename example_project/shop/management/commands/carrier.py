from django.core.management import BaseCommand

from celery_watermarks.operations import control
from example_project import celery_app
from example_project.shop.tasks import ship_order


class Command(BaseCommand):
    help = "Hold shipments while the carrier is down. Payments, on the same queue, go on."

    def add_arguments(self, parser):
        parser.add_argument("state", choices=["down", "up"])

    def handle(self, *args, state, **options):
        if state == "down":
            control.pause_task(celery_app, ship_order.name)
            return "Shipping is paused. Orders wait in the queue until `carrier up`."
        control.resume_task(celery_app, ship_order.name)
        return "Shipping goes on."
