"""The `node` commands."""
