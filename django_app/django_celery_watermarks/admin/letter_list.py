"""The list of dead letters: one line for each task and exception, or one for each letter."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ORDER_VAR, ChangeList
from django.core.paginator import Paginator
from django.http import HttpRequest
from django.utils.http import urlencode

from django_celery_watermarks.admin import cells
from django_celery_watermarks.admin.base import KEPT
from django_celery_watermarks.admin.letter_filters import PARAMETERS, criteria_in, menus
from django_celery_watermarks.admin.letter_groups import Group, Groups
from django_celery_watermarks.letters import criteria, rows

EACH, GROUPED = "each", "grouped"
# A later page would make the database step over every letter before it.
MOST_PAGED = 10_000
_GROUPS_PER_PAGE = 50


class LetterList(ChangeList):
    most_paged = MOST_PAGED
    most_searched = criteria.MOST_SEARCHED

    def get_filters_params(self, params: Any = None) -> Any:
        given = super().get_filters_params(params)
        return {name: value for name, value in given.items() if name not in (EACH, GROUPED)}

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> Any:
        """Only reads the address. `get_results` finds the letters, which may take two queries."""
        # Django would filter by any column, which scans, and can tell what was redacted.
        if not self.get_filters_params().keys() <= set(PARAMETERS):
            raise IncorrectLookupParameters
        self.filter_specs, self.has_filters = [], False
        self.criteria = criteria_in(request.GET).settled()
        self.menus = menus(request.GET, self.criteria)
        wants_each = EACH in request.GET or bool(self.criteria.text)
        self.is_grouped = GROUPED in request.GET or not wants_each
        self.chosen = {name: request.GET[name] for name in PARAMETERS if name in request.GET}
        self._kept = {KEPT: request.GET.urlencode()} if request.GET else {}
        return rows.table().order_by("-buried_at").none()

    def get_results(self, request: HttpRequest) -> None:
        most = criteria.MOST_SEARCHED if self.is_grouped else MOST_PAGED
        groups = Groups(self.criteria, most) if self.is_grouped else None
        self.result_count = groups.total if groups else self.criteria.count(most)
        self.count_is_a_floor = not self.criteria.is_tallied and self.result_count == most
        self.paginator = Paginator(range(min(self.result_count, MOST_PAGED)), self.list_per_page)
        self.multi_page = self.paginator.num_pages > 1
        self.show_admin_actions = True
        self.show_full_result_count = self.can_show_all = False
        self.full_result_count = None if self.chosen else self.result_count
        if groups:
            self.result_list = []
            self.page = Paginator(groups.all, _GROUPS_PER_PAGE).get_page(self.page_num)
            self.groups = list(self.page)
            groups.add_latest(self.groups)
        else:
            self.result_list = self._letters(request.GET.get(ORDER_VAR, "-").startswith("-"))

    def _letters(self, newest: bool) -> Any:
        page = self.paginator.get_page(self.page_num)
        self.page_num = page.number
        found = self.criteria.first(page.end_index(), "pk", newest=newest)
        letters = rows.table().filter(pk__in=[pk for (pk,) in found[page.start_index() - 1 :]])
        shown = letters.defer("envelope", "traceback", "searchable")
        order = (f"{'-' * newest}{name}" for name in ("buried_at", "pk"))
        return shown.annotate(head=cells.ENVELOPE_HEAD).order_by(*order)

    @property
    def queries(self) -> dict[str, str]:
        """Of the links that keep the filters."""
        return {**self._queries(), GROUPED: urlencode({**self.chosen, GROUPED: "1"})}

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """The page's groups, under their tasks."""
        return [
            {
                "name": task,
                "letters": total,
                "queries": self._queries(task=task),
                "groups": [(group, self._queries_of(group)) for group in groups],
            }
            for (task, total), groups in groupby(self.groups, lambda one: (one.task, one.of_task))
        ]

    def _queries_of(self, group: Group) -> dict[str, str]:
        return self._queries(task=group.task, exception=group.exception)

    def _queries(self, **names: str) -> dict[str, str]:
        """To list some letters, and to act on them and then come back to this page."""
        chosen = {**self.chosen, **names}
        return {EACH: urlencode({**chosen, EACH: "1"}), "act": urlencode({**chosen, **self._kept})}
