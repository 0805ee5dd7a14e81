"""The outbox, the inbox and dead letters, for Django.

`storage` is what the core calls: it writes rows through `outbox`, and runs tasks through `inbox`.
`relay/` publishes the rows, `letters/` keeps the dead letters, and `admin/` shows both.
"""
