from django import forms
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import aget_object_or_404, get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from example_project.shop import tasks
from example_project.shop.checkout import PaymentDeclined, place_order
from example_project.shop.models import Export, Order, Receipt


class OrderForm(forms.Form):
    email = forms.EmailField(max_length=254)
    cents = forms.IntegerField(min_value=1, max_value=10**9)


def _page(request, form, status=200):
    orders = Order.objects.prefetch_related("receipts").order_by("-pk")[:20]
    context = {"form": form, "orders": orders, "exports": Export.objects.order_by("-pk")[:5]}
    return render(request, "shop/home.html", context, status=status)


@require_safe
def home(request):
    return _page(request, OrderForm())


@require_POST
def order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return _page(request, form, status=400)
    try:
        place_order(**form.cleaned_data)
    except PaymentDeclined as declined:
        form.add_error("cents", str(declined))
        return _page(request, form, status=402)
    return redirect("home")


@require_POST
def ship(request, order_id):
    """The caller can come back later, so a full queue may refuse: the middleware answers 503."""
    tasks.ship_order.delay(get_object_or_404(Order, pk=order_id).pk)
    return redirect("home")


@transaction.non_atomic_requests
@require_POST
async def email_again(request, receipt_id):
    receipt = await aget_object_or_404(Receipt, pk=receipt_id)
    await tasks.email_receipt.adelay_on_commit(receipt.pk)
    return redirect("home")


@require_POST
def export(request):
    tasks.start_export.delay_on_commit(Export.objects.create().pk)
    return redirect("home")


@require_safe
def download(request, export_id):
    finished = get_object_or_404(Export.objects.exclude(csv=""), pk=export_id)
    return HttpResponse(finished.csv, content_type="text/csv")
