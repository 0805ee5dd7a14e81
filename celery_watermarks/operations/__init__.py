"""What an operator asks and orders, for the CLI, the admin and the exporter alike."""
