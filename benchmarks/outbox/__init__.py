"""How fast rows are written and relayed on PostgreSQL, and how soon their tasks start."""
