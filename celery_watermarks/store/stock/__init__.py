"""The keys of stock Redis brokers, and the moves between them and the store."""
