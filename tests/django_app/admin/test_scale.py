"""What a page costs does not grow with the table."""

import time

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from django_celery_watermarks.admin import letter_list
from django_celery_watermarks.letters import criteria
from django_celery_watermarks.letters.upkeep import recount
from django_celery_watermarks.models import DeadLetter
from tests.django_app.admin.helpers import LETTERS, QUEUES
from tests.django_app.helpers import usually_on_server
from tests.django_app.letters.helpers import fill_table

TABLE = DeadLetter._meta.db_table
PAGES = [
    QUEUES,
    LETTERS,
    f"{LETTERS}?buried=7d",
    f"{LETTERS}?tenant=nobody",
    f"{LETTERS}?q=ValueError&grouped=1",
    *(
        f"{LETTERS}?each=1&{query}"
        for query in (
            "",
            "o=5",
            "p=99999",
            "task=rare",
            "task=old",
            "task=new&o=5",
            "queue=celery",
            "reason=expired&queue=celery",
            "buried=7d",
            "until=1h",
            "tenant=nobody",
            "q=needle",
            "q=rare",
            "q=ValueError",
            "q=in+no+letter",
            "q=in+no+letter&task=old",
        )
    ),
]


def grow(connection, row, count):
    """Copies of a letter, each buried a moment after the one before."""
    quoted = {field.column: connection.ops.quote_name(field.column) for field in row._meta.fields}
    del quoted["id"]
    later = {
        "postgresql": "buried_at + n * INTERVAL '1 ms'",
        "sqlite": "strftime('%%Y-%%m-%%d %%H:%%M:%%f001', buried_at, (n / 1000.0) || ' seconds')",
    }[connection.vendor]
    unique = {name: f"{name} || n" for name in ("letter_id", "task_id", "root_id")}
    values = {**quoted, **unique, "buried_at": later}
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) "
            f"INSERT INTO {TABLE} ({', '.join(quoted.values())}) "
            f"SELECT {', '.join(values.values())} FROM {TABLE}, s WHERE id = %s ORDER BY n",
            [row.pk],
        )
        cursor.execute(f"ANALYZE {TABLE}")
    recount()


def work_of(connection, sql):
    """Rows read, by PostgreSQL's account; or steps of SQLite's machine, at ten to a row."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")
            return rows_read(cursor.fetchone()[0][0]["Plan"])
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 100)
        cursor.execute(sql).fetchall()
        connection.connection.set_progress_handler(None, 0)
        return 10 * len(steps)


def rows_read(node):
    own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
    return max([own, *map(rows_read, node.get("Plans", ()))])


@usually_on_server
@pytest.mark.parametrize(
    "size", [40_000, pytest.param(500_000, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
def test_a_page_makes_the_same_queries_and_scans_nothing(site, operator, alias, size, monkeypatch):
    connection = connections[alias]
    if connection.vendor == "mysql":
        pytest.skip("It reads the plans of PostgreSQL and SQLite.")
    # The bounds keep their proportion to the table.
    monkeypatch.setattr(criteria, "MOST_SEARCHED", criteria.MOST_SEARCHED * size // 500_000)
    monkeypatch.setattr(letter_list, "MOST_PAGED", letter_list.MOST_PAGED * size // 500_000)
    now = time.time()
    fill_table(site, task="rare", task_id="needle", reason="expired", buried_at=now - 9000)
    bulk = [
        fill_table(site, task=task, buried_at=now - age)[0]
        for task, age in (("old", 6000), ("new", 3000))
    ]

    def queries_of(page):
        with CaptureQueriesContext(connection) as captured:
            assert operator.get(page).status_code == 200
        return [query["sql"] for query in captured]

    when_small = {page: len(queries_of(page)) for page in PAGES}
    for row in bulk:
        grow(connection, row, size // 2)
    assert operator.get(LETTERS).context["cl"].result_count == size + 3

    for page in PAGES:
        queries = queries_of(page)
        # A search of a large table has a second part, for the older letters.
        assert len(queries) - when_small[page] <= (12 if "q=" in page else 0), page
        for sql in (sql for sql in queries if TABLE in sql):
            assert work_of(connection, sql) < size / 4, (page, sql)
