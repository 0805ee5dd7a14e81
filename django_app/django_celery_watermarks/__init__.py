"""The outbox, the inbox and dead letters, for Django."""
