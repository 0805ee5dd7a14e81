"""Takes a payment provider's webhooks through a mailbox."""
