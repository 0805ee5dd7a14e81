"""A bounded queue at work: real workers, a real Redis, and counted results."""
