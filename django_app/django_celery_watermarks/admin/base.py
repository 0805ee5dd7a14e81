"""What the pages share. They show rows, and change them only through actions of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar

import django
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.db import connections, router
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import urlencode
from django.utils.text import capfirst

from celery_watermarks import StoreUnavailable, WatermarksError
from django_celery_watermarks import database, schemas
from django_celery_watermarks.text import in_three_bytes

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

Route = tuple[str, Callable[..., Any], str]

KEPT = "_changelist_filters"
"""Django's name for the parameter in which other pages carry a list's filters and search."""


def _closed_to_tenants(view: Callable[..., Any]) -> Callable[..., Any]:
    """Under django-tenants the pages show every tenant's tasks, so no tenant may see them."""

    @wraps(view)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if schemas.tenants_connections():
            raise PermissionDenied("These pages are in the admin of the public schema.")
        return view(*args, **kwargs)

    return guarded


def fault(error: WatermarksError) -> dict[str, Any]:
    """The context for `fault.html`, which a page shows in place of what it could not read."""
    return {"fault": str(error), "is_down": isinstance(error, StoreUnavailable)}


def _content_type(model: Any) -> ContentType:
    return ContentType.objects.get_for_model(model, for_concrete_model=False)


class Page(ModelAdmin):
    actions: Any = None
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    sortable_by: ClassVar[tuple[str, ...]] = ()

    class Media:
        css = {"all": ("watermarks/admin.css",)}  # noqa: RUF012

    def routes(self) -> Sequence[Route]:
        """Besides the list's."""
        return ()

    def get_urls(self) -> list[URLPattern]:
        patterns = []
        for route, view, name in (("", self.changelist_view, "changelist"), *self.routes()):
            wrapped: Any = self.admin_site.admin_view(_closed_to_tenants(view))
            wrapped.model_admin = self
            # A rollback cannot undo what a view has done in Redis.
            wrapped = database.non_atomic(wrapped)
            name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
            patterns.append(path(route, wrapped, name=name))
        return patterns

    def has_module_permission(self, request: HttpRequest) -> bool:
        return not schemas.tenants_connections() and super().has_module_permission(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def may(self, request: HttpRequest, codename: str) -> bool:
        user: Any = request.user
        return bool(user.has_perm(f"{self.opts.app_label}.{codename}"))

    def require(self, request: HttpRequest, *codenames: str) -> None:
        if not self.has_view_permission(request) or not all(
            self.may(request, codename) for codename in codenames
        ):
            raise PermissionDenied

    def url(self, name: str, *args: object, model: str | None = None, **query: Any) -> str:
        view = f"admin:{self.opts.app_label}_{model or self.opts.model_name}_{name}"
        address = reverse(view, args=args, current_app=self.admin_site.name)
        return f"{address}?{urlencode(query, doseq=True)}" if query else address

    def kept(self, request: HttpRequest) -> dict[str, str]:
        """The query that passes on the filters with which this page was reached."""
        return {KEPT: filters} if (filters := request.GET.get(KEPT)) else {}

    def list_url(self, request: HttpRequest, model: str | None = None) -> str:
        """The list that the operator came from, as it was filtered."""
        filters = QueryDict(request.GET.get(KEPT)).urlencode()
        return self.url("changelist", model=model) + f"?{filters}" * bool(filters)

    def not_posted(self, request: HttpRequest, address: str) -> HttpResponse:
        """For a GET of a button's address, which is where a lapsed login leads after signing in."""
        messages.warning(request, "Nothing was changed. If you had to sign in, press it again.")
        return HttpResponseRedirect(address)

    def render(
        self, request: HttpRequest, template: str, title: str, /, **context: Any
    ) -> TemplateResponse:
        request.current_app = self.admin_site.name
        of_app = [self.opts.app_label]
        crumbs = {
            "Home": reverse("admin:index", current_app=self.admin_site.name),
            self.opts.app_config.verbose_name: reverse(
                "admin:app_list", args=of_app, current_app=self.admin_site.name
            ),
            capfirst(self.opts.verbose_name_plural): context.get("crumb") or self.list_url(request),
        }
        shared = {
            "title": title,
            "opts": self.opts,
            "list_url": self.list_url(request),
            "crumbs": [crumb for crumb in crumbs.items() if crumb[0] != title],
            "crumbs_are_a_list": django.VERSION >= (6, 1),
        }
        context = {**self.admin_site.each_context(request), **shared, **context}
        return TemplateResponse(request, f"admin/watermarks/{template}.html", context)

    def log_entries(self, model: Any = None) -> QuerySet[LogEntry]:
        return LogEntry.objects.filter(content_type=_content_type(model or self.model))

    def log(
        self,
        request: HttpRequest,
        objects: Iterable[tuple[object, str]],
        message: str,
        *,
        model: Any = None,
        flag: int = CHANGE,
    ) -> None:
        """An entry in the admin's log for each id and name."""
        kind = _content_type(model or self.model)
        shared = {"user_id": request.user.pk, "content_type_id": kind.pk, "action_flag": flag}
        # That table is the project's, and on MySQL it may be `utf8mb3`.
        is_mysql = connections[router.db_for_write(LogEntry)].vendor == "mysql"
        fit: Callable[[str], str] = in_three_bytes if is_mysql else str
        shared["change_message"] = fit(message)
        LogEntry.objects.bulk_create(
            LogEntry(object_id=fit(str(id)), object_repr=fit(name)[:200], **shared)
            for id, name in objects
        )
