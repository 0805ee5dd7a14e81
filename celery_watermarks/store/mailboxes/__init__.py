"""Mailboxes, as Redis holds them."""
