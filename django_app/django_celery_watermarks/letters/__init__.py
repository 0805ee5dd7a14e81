"""The dead letters that the database holds.

`archive` is what the core calls, `criteria` and `jobs` serve the admin, and `upkeep` the relay.
"""
