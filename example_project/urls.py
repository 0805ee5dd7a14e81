from django.contrib import admin
from django.urls import path

from example_project.payments.views import webhook
from example_project.shop import views

urlpatterns = [
    path("", views.home, name="home"),
    path("orders", views.order, name="order"),
    path("orders/<int:order_id>/ship", views.ship, name="ship"),
    path("receipts/<int:receipt_id>/email", views.email_again, name="email"),
    path("exports", views.export, name="export"),
    path("exports/<int:export_id>.csv", views.download, name="download"),
    path("webhooks/payments", webhook, name="payments"),
    path("admin/", admin.site.urls),
]
