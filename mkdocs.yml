site_name: celery-watermarks
site_dir: .site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - toc:
      permalink: true
nav:
  - index.md
  - Tutorial:
      - quickstart.md
  - How-to guides:
      - bulk-import.md
      - nightly-job.md
      - tenants.md
      - throttles.md
      - ordering.md
      - merging.md
      - pausing.md
      - asyncio.md
      - django.md
      - django-tasks.md
      - mailboxes.md
      - request-reply.md
      - testing.md
      - migration.md
      - production.md
      - redis.md
      - incident.md
      - bad-deploy.md
  - Explanation:
      - marks.md
      - workflows.md
      - dead-letters.md
      - guarantees.md
      - fairness.md
      - chaos.md
      - performance.md
      - architecture.md
  - Reference:
      - reference.md
      - operations.md
      - metrics.md
      - admin.md
      - ecosystem.md
      - glossary.md
