"""The `lookalike` command. Each command has a module with `configure(parser)` and `run(arguments)`."""
