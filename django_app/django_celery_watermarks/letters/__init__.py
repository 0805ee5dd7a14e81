"""The dead letters that the database holds."""
