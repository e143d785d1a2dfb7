"""The `vakra` command: one module for each subcommand."""
