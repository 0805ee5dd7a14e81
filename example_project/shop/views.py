from uuid import uuid4

from django import forms
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import aget_object_or_404, get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe
from kombu.exceptions import OperationalError

from example_project.shop import checkout, tasks
from example_project.shop.models import Export, Order, Receipt

OUTAGE_RETRY_SECONDS = 10


class OnceForm(forms.Form):
    """Each page gets a new token, so a form that is sent twice can be told from two forms."""

    token = forms.UUIDField(required=False, widget=forms.HiddenInput, initial=uuid4)


class OrderForm(OnceForm):
    email = forms.EmailField(max_length=254)
    cents = forms.IntegerField(min_value=1, max_value=10**9)
    seller = forms.SlugField(max_length=50, required=False)


def _token(request):
    form = OnceForm(request.POST)
    return form.cleaned_data["token"] if form.is_valid() else None


def _page(request, form, status=200):
    orders = Order.objects.prefetch_related("receipts").order_by("-pk")[:20]
    exports = Export.objects.order_by("-pk")[:5]
    context = {"form": form, "token": uuid4(), "orders": orders, "exports": exports}
    return render(request, "shop/home.html", context, status=status)


# Going back must not bring back a page whose token has been used.
@never_cache
@require_safe
def home(request):
    return _page(request, OrderForm())


@require_POST
def order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return _page(request, form, status=400)
    try:
        checkout.place_order(**form.cleaned_data)
    except checkout.PaymentDeclined as declined:
        form.add_error("cents", str(declined))
        return _page(request, form, status=402)
    return redirect("home")


# A send may wait for Redis, and must not hold the database's lock meanwhile.
@transaction.non_atomic_requests
@require_POST
def ship(request, order_id):
    """The caller can come back later, so a full queue may refuse: the middleware answers 503."""
    order = get_object_or_404(Order, pk=order_id)
    try:
        checkout.ship(order)
    except OperationalError:  # Redis is down, or has not answered within `send_timeout`
        text, headers = (
            "Shipping is down. Try again later.\n",
            {"Retry-After": OUTAGE_RETRY_SECONDS},
        )
        return HttpResponse(text, "text/plain", 503, headers=headers)
    return redirect("home")


@transaction.non_atomic_requests
@require_POST
async def email_again(request, receipt_id):
    receipt = await aget_object_or_404(Receipt, pk=receipt_id)
    key = (token := _token(request)) and f"{token}:{receipt.pk}"
    await tasks.email_receipt.aapply_async_on_commit([receipt.pk], idempotency_key=key)
    return redirect("home")


@require_POST
def export(request):
    made, is_new = checkout.create_once(Export, _token(request))
    if is_new:
        tasks.start_export.delay_on_commit(made.pk)
    return redirect("home")


@require_safe
def download(request, export_id):
    finished = get_object_or_404(Export.objects.exclude(csv=""), pk=export_id)
    return HttpResponse(finished.csv, content_type="text/csv")
