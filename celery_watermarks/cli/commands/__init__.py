"""One module for each subcommand. It has the subcommand's name, and defines `command`."""
