"""The implementation of each command that `steppe.cli.catalog` lists."""
