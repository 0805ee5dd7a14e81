from django.contrib import admin
from django.urls import path

from django_celery_watermarks.admin import register

another = admin.AdminSite("another")
register(another)

urlpatterns = [path("admin/", admin.site.urls), path("another/", another.urls)]
