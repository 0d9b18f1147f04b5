"""The `fuzz` command."""
