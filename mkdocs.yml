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
  - quickstart.md
  - Using it:
      - marks.md
      - workflows.md
      - django.md
      - mailboxes.md
      - request-reply.md
      - testing.md
  - Running it:
      - migration.md
      - redis.md
      - operations.md
      - dead-letters.md
      - admin.md
      - metrics.md
      - ecosystem.md
  - Trusting it:
      - guarantees.md
      - chaos.md
      - performance.md
      - architecture.md
  - reference.md
