from celery import current_app
from django.http import HttpResponse
from django.urls import path

from tests.django_app.site.models import Effect


def order(request):
    Effect.objects.create(name="order")
    task_id = current_app.tasks["ours"].delay_on_commit("receipt")
    if "send" in request.GET:
        current_app.tasks["ours"].delay("x" * int(request.GET["send"]))
    if "fail" in request.GET:
        raise ValueError("The view failed.")
    return HttpResponse(task_id)


async def order_async(request):
    return HttpResponse(await current_app.tasks["ours"].adelay_on_commit("receipt"))


async def send_async(request):
    task = current_app.tasks["ours"]
    result = await task.aapply_async(**request.GET.dict())
    return HttpResponse(result.id)


urlpatterns = [path(view.__name__, view) for view in (order, order_async, send_async)]
